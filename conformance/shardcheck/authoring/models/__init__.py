"""Model cases: their values, files and defects, and which of them a converter gets."""
