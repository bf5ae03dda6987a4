"""The forms that plug-ins add. Each rank has one file: safetensors, or a `torch.save` of a flat dict."""
