"""Capture of TensorFlow functions, by interpreting the graph of a concrete function."""
