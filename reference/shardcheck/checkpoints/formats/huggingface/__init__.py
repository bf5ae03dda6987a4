"""safetensors as Hugging Face keeps them."""
