"""FSDP's rank files."""
