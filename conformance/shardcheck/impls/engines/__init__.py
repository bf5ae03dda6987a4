"""The built-in engines. Each is a module with `logits(checkpoint, token_ids)`."""

# By name: the module in this package, and the extra that installs its library.
ENGINES = {
    "llama-cpp": ("llama_cpp", "llama-cpp"),
    "mlx-lm": ("mlx_lm", "mlx-lm"),
    "transformers": ("transformers", "models"),
}
