"""What several formats are made of: safetensors files, pickles, indexes and rank files."""
