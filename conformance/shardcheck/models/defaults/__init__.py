"""The defaults of built-in architectures, and the flat form in which any config's settings are given."""

import json
from collections.abc import Iterator
from typing import Any

from shardcheck.contract import limits
from shardcheck.contract.errors import Refusal
from shardcheck.models.configs import Config, entries
from shardcheck.models.defaults import frozen
from shardcheck.models.defaults.equivalents import plainest, respelled

_LAYER_COUNTS = ("layers", "n_layer", "depth", "_heads")


def with_frozen_defaults(config: Config) -> dict[str, Any] | None:
    """None for an architecture that has none. Raises `Refusal`."""
    check_layers(config)
    kind = config.get("model_type", "")
    return plainest(frozen.filled(_sorted(config), kind)) if frozen.knows(kind) else None


def as_stated(config: Config) -> dict[str, Any]:
    """With only those spellings joined that mean the same in every architecture."""
    return _distinct(entries(respelled(_sorted(config)), renamed={}))


def flat(full: Config) -> dict[str, Any]:
    return _distinct(entries(_sorted(full)))


def check_layers(config: Config) -> None:
    """Some defaults are lists with an item for each layer, and some forms have a piece for each head."""
    for key, value in entries(config):
        if key.endswith(_LAYER_COUNTS) and type(value) is int and value > limits.MAX_MODEL_LAYERS:
            raise Refusal(f"{key}: {value} is over the limit of {limits.MAX_MODEL_LAYERS}", "limit_exceeded")


def _sorted(config: Config) -> dict[str, Any]:
    """A copy, in which the order of keys has no say. Integer keys become texts first, so that all sort."""
    return dict(json.loads(json.dumps(json.loads(json.dumps(dict(config))), sort_keys=True)))


def _distinct(pairs: Iterator[tuple[str, Any]]) -> dict[str, Any]:
    """Where two keys have one name and disagree, neither is lost."""
    found: dict[str, Any] = {}
    for key, value in pairs:
        while key in found and found[key] != value:
            key += "'"
        found[key] = value
    return found
