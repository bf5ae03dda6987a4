"""A model's config.json, and the names of its keys, whichever release of transformers spelled them."""

from collections.abc import Iterator, Mapping
from typing import Any, TypeAlias

Config: TypeAlias = Mapping[str, Any]

CONFIG_FILE = "config.json"
MTP_KEY = "num_nextn_predict_layers"
# These say who wrote the file or how to call the model, and nothing about its weights.
COSMETIC = frozenset(
    {
        "_attn_implementation_autoset",
        "_commit_hash",
        "_name_or_path",
        "gradient_checkpointing",
        "initializer_range",
        "output_attentions",
        "output_hidden_states",
        "return_dict",
        "transformers_version",
        "transformers_weights",
        "use_cache",
    }
)
_RENAMED = {
    "torch_dtype": "dtype",
    "num_local_experts": "num_experts",
    "n_routed_experts": "num_experts",
    "num_mtp_layers": "num_nextn_predict_layers",
}
# transformers 5 keeps in `rope_parameters` what 4 had at the top level and in `rope_scaling`.
_ROPE_TABLES = ("rope_parameters", "rope_scaling")


def meaning(config: Config) -> dict[str, Any]:
    """Each value that it states, under one dotted key. `settings.in_effect` has the defaults too."""
    return {key: value for key, value in entries(config) if value != {}}


def entries(
    config: Config, prefix: str = "", renamed: Mapping[str, str] = _RENAMED
) -> Iterator[tuple[str, Any]]:
    """Likewise, but with empty tables, and with a key once for each spelling that the config has."""
    for key, value in config.items():
        if key in _ROPE_TABLES and isinstance(value, Mapping | None):
            rope = {"rope_type" if name == "type" else name: item for name, item in (value or {}).items()}
            stated = {k: v for k, v in rope.items() if (k, v) != ("rope_type", "default")}
            yield from entries(stated, prefix, renamed)
        elif isinstance(value, Mapping) and value:
            yield from entries(value, f"{prefix}{key}.", renamed)
        elif key not in COSMETIC:
            yield prefix + renamed.get(key, key), value
