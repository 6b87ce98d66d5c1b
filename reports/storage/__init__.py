"""Reads and writes results, baseline and speed files."""
