"""Measures a case and builds its cells."""
