"""DeepSeek-V3: MLA, dense first layers, shared experts, a float32 router bias, and MTP."""

from shardcheck.models.architecture import BFLOAT16, BLOCKS, OTHER_SETTINGS, TIED, Architecture, tiny
from shardcheck.models.architectures.blocks import NORMS, decoder, gated_mlp, routed_experts
from shardcheck.models.sizes import Sizes
from shardcheck.models.tables import Group, Table, module, mtp_layers, only_if, tensor, under


def _is_dense(size: Sizes, layer: int) -> bool:
    return layer < size("first_k_dense_replace", least=0)


def with_shared_experts(heads: Group) -> Table:
    """All of the model but its attention, for the architectures that follow it in that."""
    sparse = (
        routed_experts(),
        # transformers loads the router as float32, though it is published in the model's dtype.
        module("gate", "router", coarse=True),
        tensor("gate.e_score_correction_bias", "score_bias", dtype="float32", buffer=True, keeps_dtype=True),
        under("shared_experts", *gated_mlp("shared_"), when="n_shared_experts"),
    )
    layer = (
        heads,
        under("mlp", *gated_mlp(), when=_is_dense),
        under("mlp", *sparse, when=lambda size, layer: not _is_dense(size, layer)),
        *NORMS,
    )
    mtp = mtp_layers(
        "model.layers",
        module("enorm", "mtp_embedding_norm"),
        module("hnorm", "mtp_hidden_norm"),
        module("eh_proj", "mtp_projection"),
        *layer,
        module("shared_head.norm", "mtp_norm"),
    )
    return decoder(*layer, after=(mtp,))


TENSORS = with_shared_experts(
    under(
        "self_attn",
        only_if(
            "q_lora_rank",
            module("q_a_proj", "q_down", bias="attention_bias"),
            module("q_a_layernorm", "q_down_norm"),
            module("q_b_proj", "q_up"),
        ),
        only_if(lambda size, _: not size.get("q_lora_rank"), module("q_proj", "latent_q")),
        module("kv_a_proj_with_mqa", "kv_down", bias="attention_bias"),
        module("kv_a_layernorm", "kv_down_norm"),
        module("kv_b_proj", "kv_up"),
        module("o_proj", "o", bias="attention_bias"),
    )
)

SHARED_EXPERTS = {
    "n_routed_experts": 4,
    "n_shared_experts": 3,
    "num_experts_per_tok": 2,
    "moe_intermediate_size": 12,
    "first_k_dense_replace": 1,
    "n_group": 1,
    "topk_group": 1,
    "norm_topk_prob": True,
    "routed_scaling_factor": 1.5,
    "num_nextn_predict_layers": 0,
}
OTHER_ROUTING = {
    **{"n_routed_experts": 6, "n_group": 3, "topk_group": 2, "norm_topk_prob": False},
    **{"num_hidden_layers": 3, "first_k_dense_replace": 2},
}
_LATENT = {
    "q_lora_rank": 28,
    "kv_lora_rank": 16,
    "qk_nope_head_dim": 10,
    "qk_rope_head_dim": 4,
    "v_head_dim": 8,
}
DEEPSEEK_V3 = Architecture(
    "deepseek-v3",
    TENSORS,
    tiny("deepseek_v3", "DeepseekV3ForCausalLM", **BFLOAT16, **SHARED_EXPERTS, **_LATENT)
    | {"num_key_value_heads": 4, "head_dim": 4, "num_hidden_layers": 4, "attention_bias": False}
    | {"scoring_func": "sigmoid", "topk_method": "noaux_tc", "moe_layer_freq": 1},
    {
        "mtp": {"dtype": "float32", "num_hidden_layers": 2, "num_nextn_predict_layers": 1},
        "no-query-rank": {"num_hidden_layers": 2, "q_lora_rank": None, "vocab_size": 53},
        "square": {"dtype": "float32", "num_hidden_layers": 2, "n_shared_experts": 1}
        | {"intermediate_size": 24, "moe_intermediate_size": 24, "q_lora_rank": 24, "kv_lora_rank": 20}
        | {"qk_nope_head_dim": 2, "v_head_dim": 6},
    },
    large={
        # As in the real model, kv_a_proj_with_mqa ends in half a block.
        "blocks": {**BLOCKS, "head_dim": 64, "num_attention_heads": 2, "num_key_value_heads": 2}
        | {"q_lora_rank": 256, "kv_lora_rank": 128, "qk_nope_head_dim": 192, "qk_rope_head_dim": 64}
        | {"v_head_dim": 64, "first_k_dense_replace": 0, "n_routed_experts": 2, "n_shared_experts": 1}
        | {"moe_intermediate_size": 256}
    },
    systems={"vllm": {"can_tie": False, "copies_shared_experts": True, "experts_hold_router": True}},
    settings={
        "settings": {
            **OTHER_SETTINGS,
            **TIED,
            **OTHER_ROUTING,
            "attention_bias": True,
            "rope_interleave": False,
        }
    },
)
