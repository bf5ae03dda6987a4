"""Which weights `--adapter` changes, tied ones too. `merges` compares them."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from shardcheck.checkpoints.engine.workers import Workers
from shardcheck.checkpoints.tensors.outputs import Output
from shardcheck.checkpoints.tensors.selection import Selection
from shardcheck.commands.diff.merges import Merge, compare_merged
from shardcheck.contract.errors import InputError, Refusal
from shardcheck.models.from_transformers.describing import model_of
from shardcheck.opening.models.adapters import Change, changes_of
from shardcheck.opening.models.configs import ConfigFile
from shardcheck.opening.models.recognition import PLAIN_DTYPES
from shardcheck.opening.models.stored import StoredModel
from shardcheck.opening.models.values import Weight, take_out
from shardcheck.opening.parts.settings import Settings
from shardcheck.tensors.views import View, Whole

_EMBEDDING = re.compile(r"embed|\bwte\b|\bshared\b")


def compare_with_adapter(
    adapter: Path,
    tensors: Sequence[dict[str, Output]],
    sides: tuple[StoredModel, StoredModel] | None,
    own: Sequence[ConfigFile | None],
    configs: Sequence[Settings | None],
    unchecked: list[str],
    selection: Selection,
    workers: Workers,
) -> dict[str, dict[str, Any]]:
    """Takes the weights that it is for out of `tensors`. It may change `configs` and add to `unchecked`."""
    if sides and any(side.model.schemes for side in sides):
        raise InputError("--adapter: a side is quantised, and its rounding could hide the adapter")
    ties = [side.model.ties for side in sides] if sides else [_ties(each or own[0] or own[1]) for each in own]
    base, merged = (_untied(table, tied or {}) for table, tied in zip(tensors, ties, strict=True))
    tied = {name: owner for name, owner in (ties[0] or {}).items() if owner in base}
    stored: dict[str, View] = {name: Whole(*each.info, name) for name, each in base.items()}
    in_memory = [{**sides[0].model.in_memory, **{name: stored[name] for name in tied}}] if sides else []
    changes = changes_of(adapter, [*in_memory, stored], tied)
    if changes.keys() & {*tied, *tied.values()}:
        # The adapted model has two tensors where the base had one, so a right merge may untie them.
        tensors[0].update(base)
        tensors[1].update(merged)
        for config in filter(None, configs):
            for key in [key for key in config.values if key.endswith("tie_word_embeddings")]:
                config.remarks[key] = config.values.pop(key)
    elif ties[0] is None and any(map(_EMBEDDING.search, changes)):
        unchecked.append("whether a head is tied to the embedding that the adapter changes")
    merges = _merges(changes, base, merged)
    for merge in merges.values():
        take_out(tensors, merge[:2])
    return compare_merged({name: merge for name, merge in merges.items() if selection.keeps(name)}, workers)


def _ties(config: ConfigFile | None) -> Mapping[str, str] | None:
    """None if they are not known."""
    if config and config.values.get("tie_word_embeddings") is False:
        return {}
    try:
        return model_of(config.values).ties if config else None
    except Refusal:
        return None


def _untied(table: Mapping[str, Output], ties: Mapping[str, str]) -> dict[str, Output]:
    return {name: table[owner] for name, owner in ties.items() if owner in table} | dict(table)


def _merges(
    changes: Mapping[str, Change], base: dict[str, Output], merged: dict[str, Output]
) -> dict[str, Merge]:
    merges = {}
    for name, change in changes.items():
        if name not in base:
            raise InputError(f"--adapter: changes {name}, which the base lacks")
        shape = base[name].info.shape
        weights = Weight(name, shape, base), Weight(name, shape, merged)
        # A missing or misshapen one is left for the plain comparison to report.
        if name in merged and merged[name].info.shape == shape:
            for weight in (each for each in weights if each.dtype not in PLAIN_DTYPES):
                raise InputError(f"--adapter: changes {name}, which is {weight.dtype} and not a plain float")
            merges[name] = Merge(*weights, change)
    return merges
