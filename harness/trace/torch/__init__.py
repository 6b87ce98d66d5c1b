"""Records the chains of a running torch model."""
