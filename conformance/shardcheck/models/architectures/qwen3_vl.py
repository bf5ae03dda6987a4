"""Qwen3-VL: Qwen3 under `language_model`, beside a vision tower."""

from typing import Any

from shardcheck.models.architecture import BFLOAT16, SQUARE, TIED, Architecture, tiny
from shardcheck.models.building import ModelBuilder
from shardcheck.models.configs import Config
from shardcheck.models.model import Model


def describe(config: Config) -> Model:
    b = ModelBuilder(config, "text_config")
    _tower(b, "model.visual")
    text, bias = "model.language_model", b.get("attention_bias", False)
    embedding = b.embedding(text)
    for _, name in b.numbered(text):
        b.attention(f"{name}.self_attn", qkv_bias=bias, o_bias=bias, qk_norm=True)
        b.mlp(f"{name}.mlp", b.size("intermediate_size"))
        b.layer_norms(name)
    b.norm(f"{text}.norm")
    b.head(embedding)
    return b.model()


def _tower(b: ModelBuilder, module: str) -> None:
    def size(key: str) -> int:
        return b.size(f"vision_config.{key}")

    def layer_norm(name: str, width: int) -> None:
        b.norm(name, width)
        b.tensor(f"{name}.bias", width)

    def mlp(name: str, inputs: int, middle: int, outputs: int) -> None:
        b.linear(f"{name}.linear_fc1", middle, inputs, bias=True)
        b.linear(f"{name}.linear_fc2", outputs, middle, bias=True)

    hidden, patch = size("hidden_size"), size("patch_size")
    kernel = size("in_channels"), size("temporal_patch_size"), patch, patch
    b.tensor(f"{module}.patch_embed.proj.weight", hidden, *kernel)
    b.tensor(f"{module}.patch_embed.proj.bias", hidden)
    b.tensor(f"{module}.pos_embed.weight", size("num_position_embeddings"), hidden)
    for block in (f"{module}.blocks.{number}" for number in range(size("depth"))):
        layer_norm(f"{block}.norm1", hidden)
        layer_norm(f"{block}.norm2", hidden)
        b.linear(f"{block}.attn.qkv", 3 * hidden, hidden, bias=True)
        b.linear(f"{block}.attn.proj", hidden, hidden, bias=True)
        mlp(f"{block}.mlp", hidden, size("intermediate_size"), hidden)
    merged, deep = (
        hidden * size("spatial_merge_size") ** 2,
        b.get("vision_config.deepstack_visual_indexes", ()),
    )
    for name in ("merger", *(f"deepstack_merger_list.{number}" for number in range(len(deep)))):
        # The last merger norms each patch, and the others the merged patches.
        layer_norm(f"{module}.{name}.norm", hidden if name == "merger" else merged)
        mlp(f"{module}.{name}", merged, merged, size("out_hidden_size"))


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
QWEN3_VL = Architecture(
    "qwen3-vl",
    describe,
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
)
