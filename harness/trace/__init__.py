"""Traces a running model, and names the lines that lose accuracy.

The results of matrix products, convolutions, attention, embeddings, normalization layers and random
number generators are *boundaries*, and count as exact. The operations between boundaries form
*chains*. A framework's tracer records each chain as `nodes`, `recorder` compares it with its
*shadow*, the same chain in float64, and keeps a few rows of it, and `analysis` turns those rows
into findings when the trace ends.
"""
