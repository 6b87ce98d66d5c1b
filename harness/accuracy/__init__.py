"""The verdict rule."""
