"""Qwen3-MoE: Qwen3 with experts in all layers, or in some."""

from shardcheck.models.architecture import BFLOAT16, BLOCKS, OTHER_SETTINGS, SQUARE, TIED, Architecture, tiny
from shardcheck.models.architectures.blocks import (
    NORMS,
    QK_NORMS,
    attention,
    decoder,
    gated_mlp,
    routed_experts,
)
from shardcheck.models.sizes import Sizes
from shardcheck.models.tables import Group, Row, Table, module, under


def _is_dense(size: Sizes, layer: int) -> bool:
    return layer in size.get("mlp_only_layers", ()) or (layer + 1) % size("decoder_sparse_step", 1) > 0


def dense_or_experts(*shared: Row | Group) -> Table:
    return (
        under("mlp", *gated_mlp(), when=_is_dense),
        under(
            "mlp",
            routed_experts(),
            module("gate", "router"),
            *shared,
            when=lambda size, layer: not _is_dense(size, layer),
        ),
    )


TENSORS = decoder(attention(*QK_NORMS), *dense_or_experts(), *NORMS)

EXPERTS = {
    "num_experts": 4,
    "num_experts_per_tok": 2,
    "moe_intermediate_size": 20,
    "norm_topk_prob": True,
    "decoder_sparse_step": 1,
    "mlp_only_layers": [],
}
# Only the last layer has experts.
SOME_DENSE = {"num_hidden_layers": 4, "decoder_sparse_step": 2, "mlp_only_layers": [1]}
QWEN3_MOE = Architecture(
    "qwen3-moe",
    TENSORS,
    tiny("qwen3_moe", "Qwen3MoeForCausalLM", attention_bias=False, **EXPERTS),
    {
        "many-experts": {**BFLOAT16, "num_experts": 12, "vocab_size": 53},
        "square": {**SQUARE, "moe_intermediate_size": 24, "num_hidden_layers": 4},
    },
    large={"blocks": {**BLOCKS, "num_attention_heads": 2, "num_experts": 2, "moe_intermediate_size": 256}},
    systems={
        "vllm": {
            "ends_on_every_stage": True,
            "needs_an_expert_for_each_tp_rank": True,
            "experts_hold_router": True,
        }
    },
    settings={
        "settings": {**OTHER_SETTINGS, **TIED, **SOME_DENSE, "attention_bias": True}
        | {"use_sliding_window": True, "sliding_window": 5}
    },
)
