"""Benchmarks. properties/test_speed.py runs them, and `cumulant bench` runs that."""
