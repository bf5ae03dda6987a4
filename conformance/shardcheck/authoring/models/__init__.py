"""Model cases: their values, files and defects."""
