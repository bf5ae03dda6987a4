"""megatron-core's ranks and its torch_dist folder. docs/reference/forms-megatron.md describes them."""
