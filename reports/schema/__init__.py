"""Record types of the results, baseline and speed files."""
