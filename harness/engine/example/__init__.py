"""Checks a function on the inputs that derive from an example call."""
