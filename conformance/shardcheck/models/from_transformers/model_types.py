"""The config that a bare model type stands for: transformers' defaults, spelt as published configs are."""

from typing import Any

from transformers import CONFIG_MAPPING
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

from shardcheck.models.from_transformers import library
from shardcheck.models.from_transformers.legacy import with_legacy_keys

# What has to be said because the defaults make no model that runs, or one unlike any that is published.
_STATED: dict[str, dict[str, Any]] = {}


def causal_types() -> list[str]:
    return [*MODEL_FOR_CAUSAL_LM_MAPPING_NAMES]


def is_model_type(name: str) -> bool:
    return name in CONFIG_MAPPING


def default_config(model_type: str) -> dict[str, Any]:
    """Raises `Refusal`."""
    config = library.in_full({"model_type": model_type, **_STATED.get(model_type, {})})
    # BERT and its kin see later tokens unless they are told otherwise.
    return with_legacy_keys(config | ({"is_decoder": True} if "is_decoder" in config else {}))
