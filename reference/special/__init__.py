"""Special functions in arbitrary precision."""
