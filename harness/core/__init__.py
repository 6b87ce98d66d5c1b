"""Shared types. This module imports nothing, because the pytest plugin loads it."""
