"""Derives inputs from an example call."""
