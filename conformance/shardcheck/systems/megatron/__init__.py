"""megatron-core's ranks and its torch_dist folder. docs/reference/forms-megatron.md describes them."""

# Newer saves keep their arguments in this entry of DCP's, or in Megatron-Bridge's file.
COMMON_STATE, RUN_CONFIG = "common_state/shard_0_1", "run_config.yaml"
