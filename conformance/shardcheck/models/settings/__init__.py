"""What a config means: its settings as transformers reads them, with every default filled in."""

from contextlib import suppress
from typing import Any

from shardcheck.models.configs import Config
from shardcheck.models.defaults import as_stated, flat, with_frozen_defaults
from shardcheck.models.defaults.equivalents import plainest


def in_effect(config: Config) -> dict[str, Any]:
    """The settings under dotted keys, with RoPE's beside the rest. Raises `Refusal`.

    A built-in architecture imports no transformers. If nothing knows the defaults, none are filled in.
    """
    full = with_defaults(config)
    return as_stated(config) if full is None else flat(full)


def with_defaults(config: Config) -> dict[str, Any] | None:
    """As a config, or None if the defaults are unknown. Raises `Refusal` where transformers would fail."""
    if (full := with_frozen_defaults(config)) or not isinstance(kind := config.get("model_type"), str):
        return full
    with suppress(ImportError):
        from shardcheck.models.from_transformers import library

        if library.knows(kind):
            # As AutoConfig does.
            alternates = kind == "mistral" and "layer_types" in config
            return plainest(library.in_full({**config, "model_type": "ministral" if alternates else kind}))
    return None
