"""A small case with the layout of a real checkpoint."""
