"""A LoRA adapter on a whole model. Its tensors are among the model's, under `PREFIX`."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from shardcheck.models.adapter_requests import PEFT_PREFIX
from shardcheck.tensors.views import View

FOLDER = "adapter"
# Before each key of the adapter's file.
PREFIX = f"{FOLDER}/"


@dataclass(frozen=True)
class Adapted:
    """The names of one weight's factors."""

    a: str
    b: str
    # The weight is [experts, in, out], and not [experts, out, in].
    transposed: bool = False


@dataclass(frozen=True)
class Adapter:
    # Its adapter_config.json.
    config: Mapping[str, Any]
    # Both by the name that the base's tensor has in memory.
    adapted: Mapping[str, Adapted]
    saved: Mapping[str, str]
    # The state dict of the model that PEFT has wrapped.
    wrapped: Mapping[str, View]

    @property
    def names(self) -> list[str]:
        return [*(name for pair in self.adapted.values() for name in (pair.a, pair.b)), *self.saved.values()]


def stored_name(key: str) -> str:
    return PREFIX + PEFT_PREFIX + key
