"""Mixtral. On disk its experts have the names from before transformers 5."""

from shardcheck.models.architecture import BFLOAT16, OTHER_SETTINGS, SQUARE, TIED, Architecture, tiny
from shardcheck.models.architectures.blocks import NORMS, attention, decoder
from shardcheck.models.tables import experts, module, under

_EXPERTS = experts(
    "experts", module("w1", "expert_gate"), module("w3", "expert_up"), module("w2", "expert_down")
)
TENSORS = decoder(
    attention(qkv_bias=False, o_bias=False),
    under("block_sparse_moe", module("gate", "router"), _EXPERTS),
    *NORMS,
)

MIXTRAL = Architecture(
    "mixtral",
    TENSORS,
    tiny("mixtral", "MixtralForCausalLM", num_local_experts=6, num_experts_per_tok=2, intermediate_size=20),
    {"square": {**SQUARE, **BFLOAT16, "num_local_experts": 4}, "four-layers": {"num_hidden_layers": 4}},
    in_memory={"block_sparse_moe": "mlp"},
    systems={"vllm": {"ends_on_every_stage": True}},
    settings={"settings": {**OTHER_SETTINGS, **TIED, "num_experts_per_tok": 3, "sliding_window": 5}},
)
