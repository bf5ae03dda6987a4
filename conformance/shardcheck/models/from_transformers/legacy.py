"""The keys that published configs carry and transformers 5 no longer writes. Many tools read only these."""

from collections.abc import Mapping
from typing import Any

from shardcheck.models.configs import Config

# For each model type, its old keys, and the way to the value of each.
_OLD_KEYS: dict[str, dict[str, str]] = {
    "gpt2": {"n_ctx": "n_positions"},
    "gpt_neox": {
        "rotary_pct": "rope_parameters.partial_rotary_factor",
        "rotary_emb_base": "rope_parameters.rope_theta",
    },
    "gemma3_text": {
        "rope_theta": "rope_parameters.full_attention.rope_theta",
        "rope_local_base_freq": "rope_parameters.sliding_attention.rope_theta",
    },
}
_OLD_ROPE_KEYS = {key: f"rope_parameters.{key}" for key in ("rope_theta", "partial_rotary_factor")}


def with_legacy_keys(config: Config) -> dict[str, Any]:
    """`config` is as transformers 5 saves it."""
    return _with_text({**config, **_legacy_keys(config)}, with_legacy_keys)


def without_legacy_keys(config: Config) -> dict[str, Any]:
    """Leaves out each that only repeats a value."""
    repeated = _legacy_keys(config)
    kept = {key: value for key, value in config.items() if (key, value) not in repeated.items()}
    return _with_text(kept, without_legacy_keys)


def restored(config: Config, before: Config) -> dict[str, Any]:
    """With the legacy keys of `before` that are still true."""
    true = {key: value for key, value in _legacy_keys(config).items() if (key, value) in before.items()}
    return _with_text({**config, **true}, lambda text: restored(text, before.get("text_config") or {}))


def _with_text(config: dict[str, Any], change: Any) -> dict[str, Any]:
    text = config.get("text_config")
    return config | {"text_config": change(text)} if isinstance(text, Mapping) else config


def _legacy_keys(config: Config) -> dict[str, Any]:
    ways = _OLD_KEYS.get(config.get("model_type", ""), _OLD_ROPE_KEYS)
    keys = {key: value for key, way in ways.items() if (value := _at(config, way)) is not None}
    if _at(config, "rope_parameters.rope_type") not in (None, "default"):
        rope = config["rope_parameters"]
        keys["rope_scaling"] = {key: value for key, value in rope.items() if key not in _OLD_ROPE_KEYS}
    return keys


def _at(value: Any, way: str) -> Any:
    for key in way.split("."):
        value = value.get(key) if isinstance(value, Mapping) else None
    return value
