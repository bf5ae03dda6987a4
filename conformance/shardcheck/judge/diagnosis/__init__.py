"""Naming the likely cause of a wrong answer. It never changes a verdict."""
