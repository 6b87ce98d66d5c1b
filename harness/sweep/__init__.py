"""Tests every input in a range against a polynomial approximation of the oracle."""
