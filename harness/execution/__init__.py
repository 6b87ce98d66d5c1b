"""Worker processes, Dask clusters and checkpoints."""
