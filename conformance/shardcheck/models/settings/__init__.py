"""What a config means: its settings as transformers reads them, with every default filled in."""

import json
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from shardcheck.contract import limits
from shardcheck.contract.errors import Refusal
from shardcheck.models.configs import Config, entries
from shardcheck.models.settings import frozen
from shardcheck.models.settings.equivalents import plainest, respelled

_LAYER_COUNTS = ("layers", "n_layer", "depth", "_heads")


def in_effect(config: Config) -> dict[str, Any]:
    """The settings under dotted keys, with RoPE's beside the rest. Raises `Refusal`.

    A built-in architecture imports no transformers. If nothing knows the defaults, none are filled in.
    """
    full = with_defaults(config)
    return as_stated(config) if full is None else flat(full)


def with_defaults(config: Config) -> dict[str, Any] | None:
    """As a config, or None if the defaults are unknown. Raises `Refusal` where transformers would fail."""
    check_layers(config)
    if not isinstance(kind := config.get("model_type"), str):
        return None
    if frozen.knows(kind):
        return plainest(frozen.filled(_sorted(config), kind))
    with suppress(ImportError):
        from shardcheck.models.from_transformers import library

        if library.knows(kind):
            # As AutoConfig does.
            alternates = kind == "mistral" and "layer_types" in config
            return plainest(library.in_full({**config, "model_type": "ministral" if alternates else kind}))
    return None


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
