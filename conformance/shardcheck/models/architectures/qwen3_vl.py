"""Qwen3-VL: Qwen3 under `language_model`, beside a vision tower."""

from typing import Any

from shardcheck.models.architecture import BFLOAT16, SQUARE, TIED, YARN, Architecture, tiny
from shardcheck.models.architectures.blocks import (
    decoder,
)
from shardcheck.models.architectures.qwen3 import LAYER
from shardcheck.models.tables import (
    Row,
    Table,
    module,
    repeated,
    under,
)

_HIDDEN, _PATCH = "vision_config.hidden_size", "vision_config.patch_size"
_MERGED = f"{_HIDDEN}*vision_config.spatial_merge_size*vision_config.spatial_merge_size"


def _layer_norm(name: str, width: str) -> Row:
    return module(name, shape=width, bias=True, norm=True)


def _mlp(inputs: str, middle: str, outputs: str) -> Table:
    return module("linear_fc1", shape=f"{middle} {inputs}", bias=True), module(
        "linear_fc2", shape=f"{outputs} {middle}", bias=True
    )


_MERGING = _mlp(_MERGED, _MERGED, "vision_config.out_hidden_size")
_TOWER = under(
    "model.visual",
    module(
        "patch_embed.proj",
        shape=f"{_HIDDEN} vision_config.in_channels vision_config.temporal_patch_size {_PATCH} {_PATCH}",
        bias=True,
    ),
    module("pos_embed", shape=f"vision_config.num_position_embeddings {_HIDDEN}"),
    repeated(
        "blocks",
        lambda size: size("vision_config.depth"),
        _layer_norm("norm1", _HIDDEN),
        _layer_norm("norm2", _HIDDEN),
        module("attn.qkv", shape=f"3*{_HIDDEN} {_HIDDEN}", bias=True),
        module("attn.proj", shape=f"{_HIDDEN} {_HIDDEN}", bias=True),
        under("mlp", *_mlp(_HIDDEN, "vision_config.intermediate_size", _HIDDEN)),
    ),
    # The last merger norms each patch, and the others the merged patches.
    under("merger", _layer_norm("norm", _HIDDEN), *_MERGING),
    repeated(
        "deepstack_merger_list",
        lambda size: len(size.get("vision_config.deepstack_visual_indexes", ())),
        _layer_norm("norm", _MERGED),
        *_MERGING,
    ),
)
TENSORS = (_TOWER, *decoder(*LAYER, prefix="model.language_model"))

_TEXT: dict[str, Any] = {
    **{k: v for k, v in tiny("qwen3_vl_text", "").items() if k not in ("architectures", "dtype", *TIED)},
    "attention_bias": False,
    "rope_scaling": {"rope_type": "default", "mrope_section": [2, 1, 1], "mrope_interleaved": True},
}
_VISION = {
    **{"depth": 2, "hidden_size": 8, "intermediate_size": 28, "num_heads": 2, "out_hidden_size": 24},
    **{"in_channels": 3, "patch_size": 4, "temporal_patch_size": 2, "spatial_merge_size": 2},
    **{"num_position_embeddings": 9, "deepstack_visual_indexes": [0]},
}
IN_VLLM = {
    "prefix": "language_model.",
    "renames": {"model.visual.": "visual.", "model.language_model.": "language_model.model."},
}
QWEN3_VL = Architecture(
    "qwen3-vl",
    TENSORS,
    {
        **{"architectures": ["Qwen3VLForConditionalGeneration"], "model_type": "qwen3_vl", **BFLOAT16},
        **{"text_config": _TEXT, "vision_config": _VISION, "tie_word_embeddings": False},
        **{
            "image_token_id": 20,
            "video_token_id": 21,
            "vision_start_token_id": 22,
            "vision_end_token_id": 23,
        },
    },
    {
        "square": {
            **TIED,
            "dtype": "float32",
            "text_config": _TEXT
            | SQUARE
            | {"rope_scaling": _TEXT["rope_scaling"] | {"mrope_section": [1, 1, 1]}},
            "vision_config": _VISION | {"intermediate_size": 8},
        }
    },
    section="text_config",
    carried=("model.visual.",),
    systems={"vllm": IN_VLLM, "megatron": {"is_unknown": True}},
    settings={
        "settings": {
            "text_config": {key: value for key, value in _TEXT.items() if not key.startswith("rope_")}
            | {"rope_parameters": _TEXT["rope_scaling"] | YARN | {"rope_theta": 300.0}}
            | {"hidden_act": "gelu", "attention_bias": True},
            "vision_config": _VISION
            | {
                "hidden_act": "relu",
                "in_channels": 1,
                "temporal_patch_size": 1,
                "spatial_merge_size": 1,
                "rope_theta": 300.0,
            },
        }
    },
)
