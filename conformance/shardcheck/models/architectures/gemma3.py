"""Gemma 3's text model: four norms a layer, each of which multiplies by its weight plus 1."""

from shardcheck.models.architecture import ABSENT, BFLOAT16, SQUARE, TIED, Architecture, tiny
from shardcheck.models.architectures.blocks import QK_NORMS, attention, decoder, gated_mlp
from shardcheck.models.roles import Conventions
from shardcheck.models.tables import module, under

TENSORS = decoder(
    attention(*QK_NORMS),
    under("mlp", *gated_mlp()),
    module("input_layernorm", "attention_norm"),
    # In Llama, this name is the norm before the MLP.
    module("post_attention_layernorm", "attention_output_norm"),
    module("pre_feedforward_layernorm", "mlp_norm"),
    module("post_feedforward_layernorm", "mlp_output_norm"),
)
# By default every sixth layer sees all tokens. Every published model has that pattern, and engines fix it.
_CONFIG = tiny("gemma3_text", "Gemma3ForCausalLM", **BFLOAT16, **TIED, num_hidden_layers=6, sliding_window=5)
del _CONFIG["hidden_act"]

GEMMA3 = Architecture(
    "gemma3",
    TENSORS,
    _CONFIG | {"rope_local_base_freq": 90.0, "query_pre_attn_scalar": 8},
    {
        "square": {**SQUARE, "dtype": "float32", "tie_word_embeddings": False, "query_pre_attn_scalar": 6}
        | {"num_hidden_layers": 2},
        "four-layers": {
            "dtype": "float32",
            "num_hidden_layers": 4,
            "vocab_size": 53,
        },
    },
    conventions=Conventions(norm_offset=1),
    systems={"vllm": {"ends_on_every_stage": True}},
    settings={
        "settings": {
            **{"rope_theta": ABSENT, "rope_local_base_freq": ABSENT, "eos_token_id": [2, 0]},
            **{"num_hidden_layers": 2, "layer_types": ["sliding_attention", "full_attention"]},
            "rope_parameters": {
                "full_attention": {"rope_type": "linear", "factor": 2.0, "rope_theta": 300.0},
                "sliding_attention": {"rope_type": "default", "rope_theta": 70.0},
            },
            **{"hidden_activation": "silu", "attention_bias": True, "use_bidirectional_attention": True},
            **{"final_logit_softcapping": 3.0, "attn_logit_softcapping": 2.0, "sliding_window": 6},
        },
        "scaled": {"rope_scaling": {"rope_type": "linear", "factor": 2.0}},
    },
)
