"""A LoRA adapter on a whole model. Its tensors are among the model's, under `PREFIX`."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from shardcheck.models.adapter_requests import PEFT_PREFIX
from shardcheck.tensors.views import View

FOLDER = "adapter"
# Before each key of the adapter's file.
PREFIX = f"{FOLDER}/"
# Beside that folder: the weight of each adapter in a mix, by its folder.
MIX_FILE = "adapter_mix.json"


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
    # Its deltas are multiplied by this.
    weight: float = 1
    # The rest of its mix. PEFT saves each in a subfolder of the first one's.
    others: tuple["Adapter", ...] = ()
    folder: str = FOLDER

    @property
    def mix(self) -> tuple["Adapter", ...]:
        return self, *self.others

    @property
    def names(self) -> list[str]:
        pairs = (pair for each in self.mix for pair in each.adapted.values())
        return [*(name for pair in pairs for name in (pair.a, pair.b)), *self.saved.values()]

    def unties(self, ties: Mapping[str, str]) -> bool:
        """A saved module belongs to its own name alone, so what was tied to it comes apart."""
        return any(name in self.saved for tie in ties.items() for name in tie)


def stored_name(key: str, folder: str = FOLDER) -> str:
    return f"{folder}/{PEFT_PREFIX}{key}"
