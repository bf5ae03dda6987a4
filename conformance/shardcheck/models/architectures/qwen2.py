"""Qwen2: Llama with a bias on the query, key and value."""

from shardcheck.models.architecture import BFLOAT16, BLOCKS, SQUARE, TIED, Architecture, tiny
from shardcheck.models.building import ModelBuilder
from shardcheck.models.configs import Config
from shardcheck.models.model import Model


def describe(config: Config) -> Model:
    b = ModelBuilder(config)
    embedding, layers = b.embedding(), []
    for _, name in b.numbered():
        attention = b.attention(f"{name}.self_attn", qkv_bias=True, o_bias=False)
        layers.append(b.layer(name, attention, b.mlp(f"{name}.mlp", b.size("intermediate_size"))))
    return b.decoder(embedding, layers)


QWEN2 = Architecture(
    "qwen2",
    describe,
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
)
