"""The settings that llama.cpp runs a GGUF file with, under a config's keys. An absent key has its default."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from shardcheck.checkpoints.engine.streaming import read_range
from shardcheck.checkpoints.tensors.checkpoint import Checkpoint
from shardcheck.contract import limits
from shardcheck.contract.errors import Refusal
from shardcheck.models.configs import Config
from shardcheck.models.settings import in_effect
from shardcheck.systems.gguf.layout import EMBEDDING, HEAD, ROPE_FREQS, architectures
from shardcheck.systems.gguf.reader import metadata_of
from shardcheck.tensors.dtypes import FLOATS, NUMPY, Array

# The model types of which every setting is held to the config. Of others, only `_COMMON` are.
_STUDIED = ("llama", "mixtral", "qwen2", "qwen3", "qwen3_moe")
_COMMON = ("num_hidden_layers", "hidden_size", "rms_norm_eps", "rope_theta", "num_experts_per_tok")
# Each key of the metadata, with a config's key and llama.cpp's default. It loads no file that lacks a None.
_KEYS: dict[str, tuple[str, Any]] = {
    "block_count": ("num_hidden_layers", None),
    "context_length": ("max_position_embeddings", None),
    "embedding_length": ("hidden_size", None),
    "feed_forward_length": ("intermediate_size", None),
    "attention.head_count": ("num_attention_heads", None),
    "attention.layer_norm_rms_epsilon": ("rms_norm_eps", None),
    "attention.causal": ("is_causal", True),
    "rope.freq_base": ("rope_theta", 10000.0),
    "expert_count": ("num_experts", 0),
    "expert_used_count": ("num_experts_per_tok", None),
}
_YARN: dict[str, tuple[str, Any]] = {
    "rope.scaling.yarn_beta_fast": ("beta_fast", 32.0),
    "rope.scaling.yarn_beta_slow": ("beta_slow", 1.0),
    "rope.scaling.yarn_truncate": ("truncate", True),
}
# Keys whose default follows from others, or that are read together.
_DERIVED = (
    *("attention.head_count_kv", "attention.key_length", "attention.value_length", "rope.dimension_count"),
    *("rope.scaling.type", "rope.scaling.factor", "rope.scale_linear", "rope.scaling.attn_factor"),
    *("rope.scaling.original_context_length", "rope.scaling.yarn_attn_factor", "expert_feed_forward_length"),
)
# The tensors show the first, and the second is only printed.
_IDLE = ("vocab_size", "rope.scaling.finetuned")
_ROPE_TABLE = ("rope_type", "factor", "attention_factor", "original_max_position_embeddings")


def stated(checkpoint: Checkpoint, config: Config) -> dict[str, Any]:
    """To hold against this config's settings. Raises `Refusal` if the file is of another architecture."""
    architecture, own = _metadata(checkpoint)
    if architectures().get(kind := config["model_type"]) != architecture:
        raise Refusal(f"its architecture is {architecture}, and the config's is {kind}")
    if kind not in _STUDIED:
        return {key: own.get(name, default) for name, (key, default) in _KEYS.items() if key in _COMMON}
    settings, found = in_effect(config), _settings(checkpoint, own)
    if (heads := settings["num_hidden_layers"] * settings["num_attention_heads"]) > limits.MAX_MODEL_HEADS:
        raise Refusal(
            f"{heads} heads in all are over the limit of {limits.MAX_MODEL_HEADS}", "limit_exceeded"
        )
    if _slows_alike(checkpoint, found, settings):
        del found["rope_type"], found["factor"]
    # For these architectures, llama.cpp has no key for another way.
    found |= {"hidden_act": "silu", "norm_topk_prob": True}
    if "sliding_attention" in settings.get("layer_types", ["sliding_attention"]):
        window = settings.get("sliding_window") or math.inf
        found |= {"sliding_window": None} if window < settings["max_position_embeddings"] else {}
    return found


def config_of(checkpoint: Checkpoint) -> dict[str, Any]:
    """For a file that has no config beside it."""
    architecture, own = _metadata(checkpoint)
    if not (kinds := [kind for kind in _STUDIED if architectures()[kind] == architecture]):
        raise Refusal(f"the metadata of {architecture} cannot stand in for a config; give one with --config")
    found = {key: value for key, value in _settings(checkpoint, own).items() if value is not None}
    embedding = checkpoint.tensors.get(EMBEDDING)
    return {key: value for key, value in found.items() if key not in _ROPE_TABLE} | {
        "rope_parameters": {key: found[key] for key in _ROPE_TABLE if key in found},
        "model_type": kinds[-1 if found["num_experts"] else 0],
        "vocab_size": embedding and embedding.info.shape[0],
        "tie_word_embeddings": HEAD not in checkpoint.tensors,
        "attention_bias": "blk.0.attn_output.bias" in checkpoint.tensors,
    }


def unknown_keys(checkpoint: Checkpoint, config: Config) -> list[str]:
    """Those of its architecture that are held against nothing."""
    architecture, own = _metadata(checkpoint)
    if config["model_type"] not in _STUDIED:
        held = [key for key in _COMMON if in_effect(config).get(key) is not None]
        return ["settings" + f" other than {', '.join(held)}" * bool(held)]
    return [f"{architecture}.{key}" for key in sorted(own.keys() - {*_KEYS, *_YARN, *_DERIVED, *_IDLE})]


def _metadata(checkpoint: Checkpoint) -> tuple[str, dict[str, Any]]:
    metadata = metadata_of(checkpoint.extras)
    if (architecture := metadata.get("general.architecture")) not in [*architectures().values()]:
        known = ", ".join(sorted({*architectures().values()}))
        hint = "for another, say how its names map with --mapping or --statements"
        raise Refusal(f"general.architecture: {architecture!r} is not one of {known}; {hint}")
    prefix = f"{architecture}."
    own = {key.removeprefix(prefix): value for key, value in metadata.items() if key.startswith(prefix)}
    for key in own.keys() & {*_KEYS, *_YARN, *_DERIVED} - {"rope.scaling.type"}:
        # In other architectures, some are lists with an item for each layer.
        is_read = architecture in map(architectures().get, _STUDIED) or _KEYS.get(key, [""])[0] in _COMMON
        if is_read and (not isinstance(own[key], int | float) or own[key] < 0):
            raise Refusal(f"{prefix}{key}: must be one number, 0 or more", "invalid_document")
    return architecture, own


def _settings(checkpoint: Checkpoint, own: Mapping[str, Any]) -> dict[str, Any]:
    found = {key: own.get(name, default) for name, (key, default) in _KEYS.items()}
    heads = found["num_attention_heads"]
    even = (found["hidden_size"] or 0) // (heads or 1)
    size = own.get("attention.key_length", even)
    found |= {
        "num_key_value_heads": own.get("attention.head_count_kv", heads),
        "head_dim": size,
        "v_head_dim": own.get("attention.value_length", even),
        "partial_rotary_factor": own.get("rope.dimension_count", size) / (size or 1),
    }
    if "expert_feed_forward_length" in own:
        found["moe_intermediate_size"] = own["expert_feed_forward_length"]
    return found | _scaling(checkpoint, own)


def _scaling(checkpoint: Checkpoint, own: Mapping[str, Any]) -> dict[str, Any]:
    """A factor that has no type is linear."""
    kind = own.get("rope.scaling.type", "linear")
    factor = 1.0 if kind == "none" else own.get("rope.scaling.factor", own.get("rope.scale_linear")) or 1.0
    found: dict[str, Any] = {"factor": factor, "attention_factor": own.get("rope.scaling.attn_factor", 1.0)}
    if kind == "yarn":
        found |= {key: own.get(name, default) for name, (key, default) in _YARN.items()}
        found["attention_factor"] *= own.get("rope.scaling.yarn_attn_factor", 1 + 0.1 * math.log(factor))
        length = own.get("rope.scaling.original_context_length") or own.get("context_length")
        found["original_max_position_embeddings"] = length
    elif kind in ("none", "linear") and factor == 1:
        kind = "default"
    has_freqs = ROPE_FREQS in checkpoint.tensors
    return found | {"rope_type": f"{kind}, slowed by the values in {ROPE_FREQS}" if has_freqs else kind}


def _slows_alike(checkpoint: Checkpoint, found: Mapping[str, Any], settings: Mapping[str, Any]) -> bool:
    """Whether `rope_freqs` divides each frequency by what the config's scaling does."""
    if not str(found["rope_type"]).startswith(("default,", "linear,")):
        return False
    whole, wanted = checkpoint.whole(ROPE_FREQS), _divisors(settings)
    if wanted is None or whole.info.shape != wanted.shape or whole.info.dtype not in FLOATS:
        return False
    stored = read_range(whole, 0, len(wanted)).view(NUMPY[whole.info.dtype]).astype(np.float64)
    # Converters work these out in float32.
    return bool(np.allclose(stored * found["factor"], wanted, rtol=1e-4, atol=0))


def _divisors(settings: Mapping[str, Any]) -> Array | None:
    size, kind = settings["head_dim"], settings.get("rope_type")
    try:
        if kind in (None, "linear"):
            return np.full(size // 2, float(settings["factor"]) if kind else 1.0)
        if kind != "llama3":
            return None
        turns = settings["original_max_position_embeddings"] / (2 * math.pi)
        turns /= float(settings["rope_theta"]) ** (np.arange(0, size, 2) / size)
        kept = np.interp(turns, [settings["low_freq_factor"], settings["high_freq_factor"]], [0, 1])
        return np.asarray(1 / (kept + (1 - kept) / settings["factor"]))
    except (KeyError, TypeError, ValueError):
        return None
