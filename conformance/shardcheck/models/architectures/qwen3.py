"""Qwen3: Llama with a norm on each query and key head."""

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
from shardcheck.models.architectures.blocks import NORMS, QK_NORMS, attention, decoder, gated_mlp
from shardcheck.models.tables import under

LAYER = attention(*QK_NORMS), under("mlp", *gated_mlp()), *NORMS
TENSORS = decoder(*LAYER)

QWEN3 = Architecture(
    "qwen3",
    TENSORS,
    tiny("qwen3", "Qwen3ForCausalLM", attention_bias=False, vocab_size=55, num_hidden_layers=5),
    {
        "square": {**SQUARE, **TIED, **BFLOAT16, "num_hidden_layers": 2},
        "four-layers": {"num_hidden_layers": 4},
    },
    large={
        "blocks": {**BLOCKS, **TIED, "dtype": "float32", "num_key_value_heads": 1, "intermediate_size": 256}
    },
    systems={"vllm": {}},
    settings={
        "settings": {
            **OTHER_SETTINGS,
            **WINDOW,
            "attention_bias": True,
            "num_hidden_layers": 3,
            "layer_types": ["sliding_attention", "full_attention", "sliding_attention"],
        },
        "window": {**WINDOW, "num_hidden_layers": 2},
    },
)
