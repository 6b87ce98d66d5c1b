"""Converts settings into a picklable run plan."""
