"""A checkpoint as the model that it holds, under the names that Hugging Face has on disk."""
