"""Runs the fixed inputs of a plan on worker processes."""
