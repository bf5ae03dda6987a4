"""Whole models, as descriptions: a config, and the tensors that it calls for. Nothing here holds a value."""
