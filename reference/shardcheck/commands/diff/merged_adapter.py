"""Which weights `--adapter` changes, tied ones too. `merges` compares them."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from shardcheck.checkpoints.engine.workers import Workers
from shardcheck.checkpoints.tensors.outputs import Output, box_target
from shardcheck.checkpoints.tensors.selection import Selection
from shardcheck.commands.diff.merges import Merge, compare_merged, merged_values
from shardcheck.commands.diff.quantised import compare_quantised
from shardcheck.compare.quantised import Source
from shardcheck.contract.errors import InputError, Refusal
from shardcheck.models.from_transformers.describing import model_of
from shardcheck.opening.models.adapters import Change, changes_of, mixed
from shardcheck.opening.models.configs import ConfigFile
from shardcheck.opening.models.recognition import PLAIN_DTYPES
from shardcheck.opening.models.stored import StoredModel
from shardcheck.opening.models.values import Weight, take_out
from shardcheck.opening.parts.settings import Settings
from shardcheck.tensors.boxes import TensorInfo
from shardcheck.tensors.views import View, Whole

_EMBEDDING = re.compile(r"embed|\bwte\b|\bshared\b")
_VOCABULARY = re.compile(rf"{_EMBEDDING.pattern}|lm_head")


def compare_with_adapters(
    adapters: Sequence[tuple[Path, float]],
    tensors: Sequence[dict[str, Output]],
    sides: tuple[StoredModel, StoredModel] | None,
    own: Sequence[ConfigFile | None],
    configs: Sequence[Settings | None],
    unchecked: list[str],
    selection: Selection,
    workers: Workers,
) -> tuple[dict[str, dict[str, Any]], bool]:
    """Takes the weights that it is for out of `tensors`. It may change `configs` and add to `unchecked`.

    Also gives whether the vocabulary has grown.
    """
    ties = [side.model.ties for side in sides] if sides else [_ties(each or own[0] or own[1]) for each in own]
    base, merged = (_untied(table, tied or {}) for table, tied in zip(tensors, ties, strict=True))
    grown = {
        name: _padded(base[name], merged[name])
        for name in base.keys() & merged
        if _has_grown(name, base, merged)
    }
    shapes = {name: each.info for name, each in (base | grown).items()}
    if sides:
        coded = {name: sides[0].model.tensors[name] for name in sides[0].model.schemes}
        shapes |= {name: TensorInfo(each.shape, each.dtype) for name, each in coded.items()}
    tied = {name: owner for name, owner in (ties[0] or {}).items() if owner in shapes}
    stored: dict[str, View] = {name: Whole(*info, name) for name, info in shapes.items()}
    stored |= {name: Whole(*shapes[owner], name) for name, owner in tied.items()}
    in_memory = [{**sides[0].model.in_memory, **{n: stored[n] for n in (*tied, *grown)}}] if sides else []
    changes = mixed([(changes_of(path, [*in_memory, stored], tied), weight) for path, weight in adapters])
    if grown := {name: each for name, each in grown.items() if name in changes}:
        base |= grown
        _allow_growth(configs, {each.info.shape[0] for each in grown.values()})
    entries = {}
    if sides:
        if changes.keys() & {*tied, *tied.values()} and any(side.model.schemes for side in sides):
            for side, head in ((s, h) for s in sides for h in tied if h not in s.model.tensors):
                side.untie(head, tied[head])

        def sources(weight: Weight) -> tuple[Source, Source | None]:
            change = changes.get(weight.name)
            return (merged_values(weight, change), weight.read) if change else (weight.read, None)

        entries = compare_quantised(sides, tensors, unchecked, selection, workers, sources, changes)
        taken = {*entries, *(name for side in sides for name in side.model.schemes)}
        changes = {name: change for name, change in changes.items() if name not in taken}
        base, merged = (
            {n: each for n, each in side.items() if n in table or (n in tied and n not in taken)}
            for side, table in zip((base, merged), tensors, strict=True)
        )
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
    entries |= compare_merged(
        {name: merge for name, merge in merges.items() if selection.keeps(name)}, workers
    )
    return entries, bool(grown)


def _has_grown(name: str, base: Mapping[str, Output], merged: Mapping[str, Output]) -> bool:
    old, new = base[name].info.shape, merged[name].info.shape
    return bool(_VOCABULARY.search(name)) and old[1:] == new[1:] and old[:1] < new[:1]


def _padded(old: Output, new: Output) -> Output:
    """The new rows are zeros, so the adapter must give them."""
    return Output(
        box_target(old.target.logical_tensor_id, TensorInfo(new.info.shape, old.info.dtype)), old.moves
    )


def _allow_growth(configs: Sequence[Settings | None], sizes: set[int]) -> None:
    stated = configs[1].values if configs[1] else {}
    for key in [key for key in stated if key.endswith("vocab_size") and {stated[key]} == {*map(str, sizes)}]:
        for config in (config for config in configs if config and key in config.values):
            config.remarks[key] = config.values.pop(key)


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
