"""Findings, comparisons and rankings derived from results."""
