"""Generates input batches."""
