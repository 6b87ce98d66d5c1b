"""Records the chains of a JAX function."""
