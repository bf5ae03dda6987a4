"""Llama: grouped-query attention and a gated MLP."""

from shardcheck.models.architecture import BFLOAT16, BLOCKS, DEEP, SQUARE, TIED, Architecture, tiny
from shardcheck.models.building import ModelBuilder
from shardcheck.models.configs import Config
from shardcheck.models.model import Model


def describe(config: Config) -> Model:
    b = ModelBuilder(config)
    bias, size = b.get("attention_bias", False), b.size("intermediate_size")
    embedding, layers = b.embedding(), []
    for _, name in b.numbered():
        attention = b.attention(f"{name}.self_attn", qkv_bias=bias, o_bias=bias)
        layers.append(b.layer(name, attention, b.mlp(f"{name}.mlp", size, b.get("mlp_bias", False))))
    return b.decoder(embedding, layers)


# The first parameter, and one that lies between trained ones.
_FROZEN = {
    "model.embed_tokens.weight": {"shape": [52, 24], "frozen": True},
    "model.layers.0.self_attn.o_proj.weight": {"shape": [24, 32], "frozen": True},
}
LLAMA = Architecture(
    "llama",
    describe,
    tiny("llama", "LlamaForCausalLM", attention_bias=False, mlp_bias=False),
    {
        "tied": {**TIED, **BFLOAT16, "vocab_size": 53},
        "square": SQUARE,
        "deep": {**DEEP, **BFLOAT16},
        "many-heads": {"num_attention_heads": 12, "num_key_value_heads": 6, "head_dim": 6}
        | {"intermediate_size": 60, "vocab_size": 67, "num_hidden_layers": 3},
        "buffer": {},
        "frozen": {},
        "frozen-tied": {**TIED, **BFLOAT16},
        # On eight ranks, each KV head has four copies, and some ranks hold only padding of the vocabulary.
        "eight-heads": {"num_attention_heads": 8, "head_dim": 6, "vocab_size": 67},
    },
    {
        # A trainer's own buffer, whose name sorts before every parameter's.
        "buffer": {"ema_decay": {"shape": [3], "buffer": True, "coarse": True, "optional": "ema_decay"}},
        "frozen": _FROZEN,
        # Megatron saves all layers under one key, so it needs the same frozen in each.
        "frozen-tied": _FROZEN
        | {"model.layers.1.self_attn.o_proj.weight": {"shape": [24, 32], "frozen": True}},
    },
    large={
        "blocks": {**BLOCKS, "dtype": "float16"},
        # Every grid of scales is square, and every matrix.
        "square-blocks": {
            **BLOCKS,
            "intermediate_size": 256,
            "num_attention_heads": 2,
            "num_hidden_layers": 2,
        },
        "short-blocks": {**BLOCKS, "hidden_size": 192, "intermediate_size": 448, "head_dim": 96},
    },
)
