"""What turns a tiny model into one whose every part shows in its logits. A frozen case keeps it as data."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self

import msgspec
import numpy as np

from shardcheck.models.configs import Config
from shardcheck.models.from_transformers.keys import changed
from shardcheck.models.from_transformers.legacy import restored, without_legacy_keys
from shardcheck.tensors.dtypes import Array

# The names of a case's expected tensors: [sequences, length], and [sequences, length, vocabulary].
TOKEN_IDS, LOGITS = "token_ids", "logits"
# New values for a config, each under the dotted path of its key.
Changes = Mapping[str, Any]
# A model's tensors, by their names on disk.
Values = Mapping[str, Array]


@dataclass(frozen=True)
class Probe:
    changes: Changes = field(default_factory=dict)
    # By tensor on disk: the power of two that multiplies its values.
    scales: Mapping[str, int] = field(default_factory=dict)
    # The weights of norms that add 1 to them. Negative, they leave activations near 1.
    negated: tuple[str, ...] = ()
    # By table: the rows that are so small that a norm's epsilon shows, and their further power of two.
    quiet_rows: Mapping[str, list[int]] = field(default_factory=dict)
    quiet_scale: int = 0
    # By router: how far each row is rolled. By table of integers: what they are kept below.
    rolls: Mapping[str, list[int]] = field(default_factory=dict)
    limits: Mapping[str, int] = field(default_factory=dict)
    # The tensors and settings in which a fault would not show.
    unseen: tuple[str, ...] = ()

    @classmethod
    def of(cls, deferred: Mapping[str, Any]) -> Self:
        return msgspec.convert(deferred["probe"], cls)

    def scaled(self, values: Mapping[str, Array]) -> dict[str, Array]:
        result = {n: times(a, self.scales[n]) if self.scales.get(n) else a for n, a in values.items()}
        result |= {name: -result[name] for name in self.negated}
        for name, rows in self.quiet_rows.items():
            result[name] = result[name].copy()
            result[name][rows] = times(result[name][rows], self.quiet_scale)
        for name, steps in self.rolls.items():
            result[name] = np.stack([np.roll(*pair) for pair in zip(result[name], steps, strict=True)])
        return result | {name: result[name] % limit for name, limit in self.limits.items()}


def times(array: Array, power: int) -> Array:
    return np.asarray(array * array.dtype.type(2.0**power))


def with_changes(config: Config, changes: Changes) -> dict[str, Any]:
    """A changed setting loses its legacy key, as when transformers saves the model."""
    keys = {tuple(path.split(".")): value for path, value in changes.items()}
    return restored(changed(without_legacy_keys(config), keys), before=config)
