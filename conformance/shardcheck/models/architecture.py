"""An architecture: its table of tensors, what is stated of it, and the tiny configs that cases use."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

from shardcheck.models.configs import Config
from shardcheck.models.roles import Conventions
from shardcheck.models.tables import Table


@dataclass(frozen=True)
class Architecture:
    # For --impl-model.
    name: str
    # Under the names that `save_pretrained` writes, and in the order of the state dict.
    tensors: Table
    # The tiny config, whose `model_type` says which configs it is for.
    config: Config
    # The keys that each variant changes, by the end of its name. Frozen cases rely on these, so only add.
    variants: Mapping[str, Config] = field(default_factory=dict)
    _: KW_ONLY
    conventions: Conventions = field(default_factory=Conventions)
    # By system: how that one's class for it departs from its class for Llama. vLLM holds no others.
    systems: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    # The table of the config that has the text model's sizes, if it is nested.
    section: str = ""
    # The starts of the names of tensors that need no role, since systems carry them as they are.
    carried: tuple[str, ...] = ()
    # Parts of names that transformers changes when it loads them.
    in_memory: Mapping[str, str] = field(default_factory=dict)
    # Variants that are large enough for real blocks and groups, and that only `quant` needs.
    large: Mapping[str, Config] = field(default_factory=dict)
    # Variants whose settings are off their defaults, for converters that write a config.
    settings: Mapping[str, Config] = field(default_factory=dict)
    # The tensors that a variant has besides, as in `ModelSpec.tensors`.
    additions: Mapping[str, Mapping[str, Mapping[str, Any]]] = field(default_factory=dict)


# No architecture has these as its defaults.
CONSTANTS = {"rms_norm_eps": 2e-5, "rope_theta": 500.0}


def tiny(model_type: str, class_name: str, **keys: Any) -> dict[str, Any]:
    """No two sizes are equal by accident, and no constant is transformers' default."""
    return {
        "architectures": [class_name],
        "model_type": model_type,
        "dtype": "float32",
        "vocab_size": 52,
        "hidden_size": 24,
        "intermediate_size": 40,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "head_dim": 8,
        "hidden_act": "silu",
        "max_position_embeddings": 64,
        **CONSTANTS,
        "tie_word_embeddings": False,
        "bos_token_id": 1,
        "eos_token_id": 2,
        **keys,
    }


BFLOAT16 = {"dtype": "bfloat16"}
TIED = {"tie_word_embeddings": True}
# Every matrix of the attention and the MLP is square, so a missed transpose or a swap keeps its shape.
SQUARE = {"num_key_value_heads": 4, "head_dim": 6, "intermediate_size": 24}
# Two or more blocks of 128 each way, on each of two ranks.
BLOCKS = {"hidden_size": 256, "intermediate_size": 512, "head_dim": 128, "num_hidden_layers": 1, **BFLOAT16}
# Layer 10 sorts before layer 2.
DEEP = {"num_hidden_layers": 12}
# As a variant's value, it takes the key out of the config.
ABSENT = object()
YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 16, "beta_fast": 2.0}
# RoPE as transformers 5 spells it, scaled, and another activation.
OTHER_SETTINGS = {
    **{"rope_theta": ABSENT, "rope_parameters": {**YARN, "rope_theta": 300.0}},
    **{"hidden_act": "gelu", "eos_token_id": [2, 0]},
}
# The first layer sees everything, and the others only the last few tokens.
WINDOW = {"use_sliding_window": True, "sliding_window": 5, "max_window_layers": 1}
