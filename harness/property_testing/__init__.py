"""Hypothesis support for `cumulant.properties`."""
