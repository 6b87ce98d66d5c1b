"""Capture of torch functions, by recording the aten operations that they dispatch."""
