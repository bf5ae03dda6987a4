"""Qwen3: Llama with a norm on each query and key head."""

from shardcheck.models.architecture import BFLOAT16, BLOCKS, SQUARE, TIED, Architecture, tiny
from shardcheck.models.building import ModelBuilder
from shardcheck.models.configs import Config
from shardcheck.models.model import Model


def describe(config: Config) -> Model:
    b = ModelBuilder(config)
    bias = b.get("attention_bias", False)
    embedding, layers = b.embedding(), []
    for _, name in b.numbered():
        attention = b.attention(f"{name}.self_attn", qkv_bias=bias, o_bias=bias, qk_norm=True)
        layers.append(b.layer(name, attention, b.mlp(f"{name}.mlp", b.size("intermediate_size"))))
    return b.decoder(embedding, layers)


QWEN3 = Architecture(
    "qwen3",
    describe,
    tiny("qwen3", "Qwen3ForCausalLM", attention_bias=False, vocab_size=55, num_hidden_layers=5),
    {
        "square": {**SQUARE, **TIED, **BFLOAT16, "num_hidden_layers": 2},
        "four-layers": {"num_hidden_layers": 4},
    },
    large={
        "blocks": {**BLOCKS, **TIED, "dtype": "float32", "num_key_value_heads": 1, "intermediate_size": 256}
    },
)
