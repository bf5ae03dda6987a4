"""The folders that transformers saves and loads."""
