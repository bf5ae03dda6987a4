"""A conformance run inside pytest. The plugin imports this only under `--impl`."""
