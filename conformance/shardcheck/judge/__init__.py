"""Grading an answer, and explaining it."""
