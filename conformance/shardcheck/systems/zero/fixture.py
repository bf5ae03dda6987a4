"""The folder that a DeepSpeed engine saves under ZeRO stage 2 or 3."""

import math
from collections import OrderedDict, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from shardcheck.contract.errors import BadOutput
from shardcheck.fixtures import pickled
from shardcheck.fixtures.saving import Found, Saved
from shardcheck.forms.conversion import Side
from shardcheck.forms.optimizer import MASTER, MOMENTS, STEP
from shardcheck.kit.zero_states import MASTERS, Engine, model_files, optimizer_file, padded
from shardcheck.layouts.zero import partition_size, stage2_ranges
from shardcheck.systems.zero import fixture_states
from shardcheck.tensors.arrays import to_numpy, to_torch
from shardcheck.tensors.dtypes import Array

# By stage: the key of Adam's own state dict.
ADAM = {2: "base_optimizer_state", 3: "optimizer_state_dict"}


def write(saved: Saved) -> dict[str, bytes]:
    engine = fixture_states.engine_of(saved, stage_of(saved.side))
    states: dict[str, object] = {
        optimizer_file(rank, is_bfloat16(engine)): {
            "optimizer_state_dict": state,
            "ds_version": fixture_states.VERSION,
        }
        for rank, state in enumerate(optimizer_states(saved, engine))
        if rank not in saved.lost_ranks
    }
    for rank, name in enumerate(model_files(engine.stage, engine.world)):
        if engine.stage == 2 or rank not in saved.lost_ranks:
            states[name] = fixture_states.model_state(engine, rank)
    files = {f"{engine.tag}/{name}": fixture_states.encoded(state) for name, state in states.items()}
    return {**files, "latest": engine.tag.encode(), **saved.side_files}


def is_bfloat16(engine: Engine) -> bool:
    return engine.module[engine.groups[0][0]].dtype.name == "bfloat16"


def optimizer_states(saved: Saved, engine: Engine) -> Iterator[dict[str, Any]]:
    moments = [_moments(saved, engine, group) for group in engine.groups]
    for rank in range(engine.world):
        state = {**fixture_states.loss_scaling(), **engine.optimizer_state(rank)}
        state[ADAM[engine.stage]] = _adam(moments, rank, saved.ranks[rank])
        yield state | _stage2_entries(engine, rank) if engine.stage == 2 else state


def _moments(saved: Saved, engine: Engine, group: Sequence[str]) -> dict[str, Array]:
    """A flat buffer cannot lack one parameter's moment, so then it is not there at all."""
    kinds = (kind for kind in MOMENTS if all(f"{name}.{kind}" in saved.whole for name in group))
    return {
        kind: engine.partitions(group, partial(fixture_states.flat_state, saved, kind=kind)) for kind in kinds
    }


def _adam(moments: Sequence[Mapping[str, Array]], rank: int, held: Mapping[str, Array]) -> dict[str, Any]:
    """Adam's own state dict, to which each group is one parameter."""
    state = {
        number: {"step": to_torch(held[STEP.name]), **{k: to_torch(rows[rank]) for k, rows in own.items()}}
        for number, own in enumerate(moments)
        if STEP.name in held
    }
    return {"state": state, "param_groups": fixture_states.adam_groups(len(moments))}


def _stage2_entries(engine: Engine, rank: int) -> dict[str, Any]:
    mappings: list[dict[str, object]] = []
    for group in engine.groups:
        mappings.append(OrderedDict())
        start, sizes = 0, {name: engine.module[name].size for name in group}
        for name, kept in stage2_ranges(sizes, engine.world, rank).items():
            mappings[-1][name] = fixture_states.fragment_address(numel=len(kept), start=start)
            start += len(kept)
    return {
        "clip_grad": 1.0,
        "param_alignment_paddings": [[0] * len(group) for group in engine.groups],
        "ds_version": fixture_states.VERSION,
        "param_slice_mappings": mappings,
    }


def read(path: Path, side: Side) -> Found:
    """The parameters may be in any groups and in any order, since the files say which."""
    stage, world, folder = stage_of(side), len(side.holding.ranks), fixture_states.tagged(path, "latest")
    bfloat16 = any(folder.glob("bf16_*_optim_states.pt"))
    with pickled.expecting(folder, f"ZeRO stage {stage}"):
        models = [pickled.load(folder / name) for name in model_files(stage, world)]
        files = [folder / optimizer_file(rank, bfloat16) for rank in range(world)]
        ranks = [pickled.load(file)["optimizer_state_dict"] for file in files]
        if (count := np.max(ranks[0]["partition_count"])) != world:
            raise BadOutput(f"{files[0]}: is cut for {count} ranks, not {world}")
        return Found(joined(side, models, ranks))


def joined(side: Side, models: Sequence[Any], ranks: Sequence[Any]) -> dict[str, Array]:
    """From the model states and each rank's `optimizer_state_dict`."""
    stage = stage_of(side)
    flats = {MASTER: [rank[MASTERS[stage]] for rank in ranks]}
    states = [
        [*rank[ADAM[stage]]["state"].values()] if side.form.settings["optimizer"] else [] for rank in ranks
    ]
    for kind in MOMENTS:
        if all(own and all(kind in state for state in own) for own in states):
            flats[kind] = [[state[kind] for state in own] for own in states]
    trained: dict[str, dict[str, Array]] = defaultdict(dict)
    for kind, by_rank in flats.items():
        arrays = [[*map(to_numpy, own)] for own in by_rank]
        shapes, gaps = models[0]["param_shapes"], ranks[0].get("param_alignment_paddings")
        for name, array in _from_stage2(arrays, shapes, gaps) if stage == 2 else _from_stage3(arrays, shapes):
            trained[name][kind] = array
    steps = {float(state["step"]) for own in states for state in own if "step" in state}
    tensors = fixture_states.gathered(side, models, trained, steps)
    # A stage 2 engine loads the module's own copy too, and computes with it until its next step.
    for name in [*tensors] if stage == 2 else ():
        if name in models[0]["module"] or name in side.model.in_memory:
            _check_copy(name, to_numpy(models[0]["module"][name]), tensors)
    return tensors


def _check_copy(name: str, copy: Array, tensors: dict[str, Array]) -> None:
    if f"{name}.{MASTER}" in tensors:
        tensors[name] = copy
    elif not np.array_equal(copy, tensors[name], equal_nan=True):
        raise BadOutput(
            f"{name} has one value in the module, and another among the flat or frozen parameters"
        )


def _from_stage2(
    flats: Sequence[Sequence[Array]],
    groups: Sequence[Mapping[str, Any]],
    gaps: Sequence[Sequence[int]] | None,
) -> Iterator[tuple[str, Array]]:
    for number, shapes in enumerate(groups):
        own_gaps = gaps[number] if gaps else [0] * len(shapes)
        size = partition_size(
            2, sum(math.prod(shape) for shape in shapes.values()) + sum(own_gaps), len(flats)
        )
        # An engine puts each rank's piece at that rank's own place, however long the others are.
        flat, start = np.concatenate([padded(own[number], size) for own in flats]), 0
        for (name, shape), gap in zip(shapes.items(), own_gaps, strict=True):
            yield name, flat[start : start + math.prod(shape)].reshape(shape)
            start += math.prod(shape) + gap


def _from_stage3(
    flats: Sequence[Sequence[Array]], groups: Sequence[Mapping[str, Any]]
) -> Iterator[tuple[str, Array]]:
    rows, start = np.stack([np.concatenate(own) for own in flats]), 0
    for name, shape in (entry for shapes in groups for entry in shapes.items()):
        stop = start + -(-math.prod(shape) // len(flats))
        yield name, rows[:, start:stop].ravel()[: math.prod(shape)].reshape(shape)
        start = stop


def stage_of(side: Side) -> int:
    return int(side.form.name.removeprefix("zero")[0])
