"""The built-in engines. Each is a module with `logits(checkpoint, token_ids)`."""

# By name: the module in this package, and the extra that installs its library.
ENGINES = {
    "ctranslate2": ("ctranslate2", "ctranslate2"),
    "litgpt": ("litgpt", "litgpt"),
    "llama-cpp": ("llama_cpp", "llama-cpp"),
    "mlx-lm": ("mlx_lm", "mlx-lm"),
    "onnxruntime": ("onnxruntime", "onnxruntime"),
    "transformers": ("transformers", "models"),
}
