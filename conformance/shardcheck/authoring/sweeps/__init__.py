"""Which model cases a converter gets."""
