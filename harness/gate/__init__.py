"""Compares results with baselines, and updates baselines."""
