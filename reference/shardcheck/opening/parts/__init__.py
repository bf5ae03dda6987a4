"""A checkpoint is all of its parts: its main weights, and every other file and folder that it holds."""
