"""Markdown, CSV and JUnit exports."""
