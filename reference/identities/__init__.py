"""Expected values for the family properties, computed without the log-partition function."""
