"""Console summaries."""
