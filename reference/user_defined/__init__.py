"""`define` and its finite-difference oracle."""
