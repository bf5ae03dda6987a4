"""Llama: grouped-query attention and a gated MLP."""

from shardcheck.models.architecture import (
    BFLOAT16,
    BLOCKS,
    DEEP,
    OTHER_SETTINGS,
    SQUARE,
    TIED,
    Architecture,
    tiny,
)
from shardcheck.models.architectures.blocks import NORMS, attention, decoder, gated_mlp
from shardcheck.models.tables import (
    under,
)

TENSORS = decoder(attention(), under("mlp", *gated_mlp(bias="mlp_bias")), *NORMS)

# The first parameter, and one that lies between trained ones.
_FROZEN = {
    "model.embed_tokens.weight": {"shape": [52, 24], "frozen": True},
    "model.layers.0.self_attn.o_proj.weight": {"shape": [24, 32], "frozen": True},
}
LLAMA = Architecture(
    "llama",
    TENSORS,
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
    additions={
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
    systems={"vllm": {}},
    settings={
        "settings": {**OTHER_SETTINGS, "attention_bias": True, "mlp_bias": True},
        "scaled": {
            "rope_scaling": {"rope_type": "llama3", "factor": 4.0, "original_max_position_embeddings": 16}
            | {"low_freq_factor": 0.25, "high_freq_factor": 2.0}
        },
    },
)
