"""Oracles from formulas: differentiated symbolically, and evaluated in interval arithmetic."""
