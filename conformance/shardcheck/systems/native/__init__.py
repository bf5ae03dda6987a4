"""Our own format: manifest.json and one safetensors file for each rank."""
