"""gpt-oss. Its experts are stacked on disk too, input-major, with gate and up in alternate columns."""

from shardcheck.models.architecture import ABSENT, BFLOAT16, OTHER_SETTINGS, SQUARE, TIED, Architecture, tiny
from shardcheck.models.architectures.blocks import NORMS, attention, decoder
from shardcheck.models.tables import module, tensor

TENSORS = decoder(
    tensor("self_attn.sinks", "sinks"),
    attention(),
    module("mlp.router", "router", bias=True),
    tensor("mlp.experts.gate_up_proj", "stacked_gate_up"),
    tensor("mlp.experts.gate_up_proj_bias", "stacked_gate_up_bias"),
    tensor("mlp.experts.down_proj", "stacked_down"),
    tensor("mlp.experts.down_proj_bias", "stacked_down_bias"),
    *NORMS,
)

GPT_OSS = Architecture(
    "gpt-oss",
    TENSORS,
    tiny("gpt_oss", "GptOssForCausalLM", **BFLOAT16, num_local_experts=6, num_experts_per_tok=2)
    | {"intermediate_size": 20, "attention_bias": True, "sliding_window": 16, "swiglu_limit": 7.0}
    | {
        "rope_scaling": {"rope_type": "yarn", "factor": 2.0, "original_max_position_embeddings": 32}
        | {"beta_fast": 32.0, "beta_slow": 1.0, "truncate": False}
    },
    {
        "square": {**SQUARE, "dtype": "float32", "num_local_experts": 4},
        "four-layers": {"num_hidden_layers": 4},
    },
    large={
        "blocks": {"hidden_size": 64, "intermediate_size": 128, "num_local_experts": 4},
        "square-blocks": {"hidden_size": 64, "intermediate_size": 64, "num_local_experts": 2},
        "odd-blocks": {
            "hidden_size": 128,
            "intermediate_size": 96,
            "num_local_experts": 3,
            "num_hidden_layers": 1,
        },
        "many-blocks": {
            "hidden_size": 96,
            "intermediate_size": 160,
            "num_local_experts": 12,
            "num_hidden_layers": 1,
        },
    },
    systems={
        "vllm": {
            "embedding": "embedding",
            "attention": "attn",
            "ends_on_every_stage": True,
            "can_tie": False,
            "repeats_kv_heads": False,
            "experts_divide_by_world": True,
            "interleaves_experts": True,
        }
    },
    settings={
        "settings": {
            **OTHER_SETTINGS,
            **TIED,
            "hidden_act": "silu",
            "rope_scaling": ABSENT,
            "attention_bias": False,
        }
        | {"swiglu_alpha": 1.25, "swiglu_limit": 0.5, "layer_types": ["full_attention", "sliding_attention"]}
    },
)
