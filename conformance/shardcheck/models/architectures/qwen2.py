"""Qwen2: Llama with a bias on the query, key and value."""

from shardcheck.models.architecture import (
    BFLOAT16,
    BLOCKS,
    OTHER_SETTINGS,
    SQUARE,
    TIED,
    WINDOW,
    Architecture,
    tiny,
)
from shardcheck.models.architectures.blocks import NORMS, attention, decoder, gated_mlp
from shardcheck.models.tables import under

TENSORS = decoder(attention(qkv_bias=True, o_bias=False), under("mlp", *gated_mlp()), *NORMS)

QWEN2 = Architecture(
    "qwen2",
    TENSORS,
    # Its head size is always hidden / heads, as some engines take for granted.
    tiny("qwen2", "Qwen2ForCausalLM", head_dim=6, **BFLOAT16),
    {"tied": {**TIED, "dtype": "float32", "num_hidden_layers": 4}, "square": SQUARE},
    large={
        "blocks": {
            **BLOCKS,
            "hidden_size": 384,
            "intermediate_size": 256,
            "num_attention_heads": 3,
            "num_key_value_heads": 1,
        }
    },
    systems={"vllm": {}},
    settings={
        "settings": {**OTHER_SETTINGS, **WINDOW, "head_dim": 8},
        "scaled": {
            **WINDOW,
            "layer_types": ["sliding_attention", "full_attention"],
            "rope_scaling": {"type": "linear", "factor": 2.0},
        },
    },
)
