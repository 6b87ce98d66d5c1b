"""The algorithms and derivative rules, over an array interface that each framework fills in."""
