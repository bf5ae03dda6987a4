"""vLLM's ranks, and its `sharded_state` folder."""
