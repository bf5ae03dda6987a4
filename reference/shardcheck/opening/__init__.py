"""Opening whatever a path holds: its format, all its parts, and the model in them."""
