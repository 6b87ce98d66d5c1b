"""Capture of JAX functions, by interpreting their jaxprs."""
