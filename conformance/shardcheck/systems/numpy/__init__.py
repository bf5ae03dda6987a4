"""The files that NumPy saves."""
