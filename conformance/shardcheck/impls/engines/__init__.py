"""The built-in engines. Each is a module with `logits(checkpoint, token_ids)` and its library's `version`."""

# By name: the module in this package, and the extra that installs its library.
ENGINES = {
    "transformers": ("transformers", "models"),
}
