"""Generates the source text that is measured and printed in reproducers."""
