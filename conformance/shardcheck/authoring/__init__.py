"""Making cases: recipes, and the NumPy oracle that answers them. Never imports the reference."""
