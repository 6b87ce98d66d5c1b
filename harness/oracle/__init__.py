"""Expected values for a batch."""
