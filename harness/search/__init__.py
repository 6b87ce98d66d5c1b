"""Searches for the input at which a function has its largest error."""
