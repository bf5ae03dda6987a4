"""Seeded bugs, which measure what the corpus can catch."""
