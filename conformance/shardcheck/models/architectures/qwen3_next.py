"""Qwen3-Next, a hybrid: most layers have a gated delta net in place of attention."""

from shardcheck.models.architecture import ABSENT, BFLOAT16, OTHER_SETTINGS, SQUARE, TIED, Architecture, tiny
from shardcheck.models.architectures.blocks import (
    NORMS,
    QK_NORMS,
    decoder,
    gated_mlp,
)
from shardcheck.models.architectures.qwen3_moe import EXPERTS, SOME_DENSE, dense_or_experts
from shardcheck.models.roles import Conventions
from shardcheck.models.sizes import Sizes
from shardcheck.models.tables import (
    Row,
    Table,
    module,
    tensor,
    under,
)


def _is_linear(size: Sizes, layer: int) -> bool:
    if layer < len(kinds := size.get("layer_types", ())):
        return bool(kinds[layer] == "linear_attention")
    return (layer + 1) % size("full_attention_interval", 4) > 0


MLP = dense_or_experts(
    under("shared_expert", *gated_mlp("shared_")), module("shared_expert_gate", "shared_router")
)


def with_projections(*inputs: Row, prefix: str = "model") -> Table:
    """All of the model but the delta net's projections of its input, which Qwen3.5 stores otherwise."""
    return decoder(
        under(
            "linear_attn",
            tensor("dt_bias", "delta_dt_bias"),
            tensor("A_log", "delta_a_log", coarse=True),
            module("conv1d", "delta_conv1d"),
            *inputs,
            module("norm", "delta_norm"),
            module("out_proj", "delta_out"),
            when=_is_linear,
        ),
        under(
            "self_attn",
            module("q_proj", "gated_q", bias="attention_bias"),
            *(module(f"{role}_proj", role, bias="attention_bias") for role in "kvo"),
            *QK_NORMS,
            when=lambda size, layer: not _is_linear(size, layer),
        ),
        *MLP,
        *NORMS,
        prefix=prefix,
    )


TENSORS = with_projections(module("in_proj_qkvz", "delta_qkvz"), module("in_proj_ba", "delta_ba"))

QWEN3_NEXT = Architecture(
    "qwen3-next",
    TENSORS,
    tiny("qwen3_next", "Qwen3NextForCausalLM", **BFLOAT16, **EXPERTS, attention_bias=False)
    | {"layer_types": ["linear_attention", "full_attention"], "partial_rotary_factor": 0.5}
    | {"linear_num_key_heads": 2, "linear_key_head_dim": 5, "linear_conv_kernel_dim": 3}
    | {"linear_num_value_heads": 4, "linear_value_head_dim": 7, "shared_expert_intermediate_size": 36},
    {
        "square": {**SQUARE, "dtype": "float32", "moe_intermediate_size": 24, "partial_rotary_factor": 1.0}
        | {"shared_expert_intermediate_size": 24, "linear_value_head_dim": 6}
    },
    conventions=Conventions(norm_offset=1),
    systems={
        "vllm": {
            "embedding_on_every_stage": True,
            "head_on_every_stage": True,
            "copies_shared_experts": True,
            "experts_hold_router": True,
            "groups_delta_heads": True,
        }
    },
    settings={
        "settings": {**OTHER_SETTINGS, **TIED, **SOME_DENSE, "attention_bias": True, "norm_topk_prob": False}
        | {"layer_types": ABSENT, "full_attention_interval": 2}
    },
)
