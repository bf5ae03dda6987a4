"""One module for each operation, of the same name.

Each has `SCHEMA`, which names the schema of its recipes' own keys, and `draft(body, defect)`, which
returns a `Draft`: a valid one if `defect` is None. A bad recipe raises `InputError`.
"""
