"""The folder that a DeepSpeed engine saves under ZeRO stage 2 or 3."""

from collections import OrderedDict, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from shardcheck.contract.errors import BadOutput
from shardcheck.fixtures import pickled
from shardcheck.fixtures.saving import Found, Saved
from shardcheck.forms.conversion import Side
from shardcheck.forms.optimizer import MASTER, MOMENTS, STATES, STEP
from shardcheck.systems.zero import fixture_states as zero_states
from shardcheck.systems.zero.layout import partition_size, stage2_ranges
from shardcheck.tensors.arrays import to_numpy, to_torch
from shardcheck.tensors.dtypes import Array

# By stage: the keys of Adam's own state dict, and of the master weights.
_KEYS = {
    2: ("base_optimizer_state", "single_partition_of_fp32_groups"),
    3: ("optimizer_state_dict", "fp32_flat_groups"),
}


def write(saved: Saved) -> dict[str, bytes]:
    stage, groups = _stage(saved.side), zero_states.groups_of(saved)
    prefix = "bf16_" * (saved.whole[groups[0][0]].dtype.name == "bfloat16")
    states: dict[str, object] = {}
    for rank, state in enumerate((_stage2 if stage == 2 else _stage3)(saved, groups)):
        if rank not in saved.lost_ranks:
            optimizer = {**zero_states.loss_scaling(), "zero_stage": stage, **state}
            states[prefix + _optimizer_file(rank)] = {
                "optimizer_state_dict": optimizer,
                "ds_version": zero_states.VERSION,
            }
            if stage == 3:
                states[zero_states.stage3_model_file(rank)] = zero_states.model_state(saved, rank)
    if stage == 2:
        states[zero_states.STAGE2_MODEL_FILE] = zero_states.model_state(saved)
    tag = f"global_step{zero_states.step_of(saved.whole)}"
    files = {f"{tag}/{name}": zero_states.encoded(state) for name, state in states.items()}
    return {**files, "latest": tag.encode(), **saved.side_files}


def _stage2(saved: Saved, groups: Sequence[Sequence[str]]) -> Iterator[dict[str, Any]]:
    """A group's parameters are joined, and then cut."""
    world = len(saved.ranks)
    sizes = [{name: saved.whole[name].size for name in group} for group in groups]
    lengths = [partition_size(sum(own.values()), world) for own in sizes]
    joined = [{kind: _joined(saved, group, kind) for kind in _kinds(saved, group)} for group in groups]
    ranges = [[*stage2_ranges(own, world)] for own in sizes]
    for rank, held in enumerate(saved.ranks):
        pieces = [
            {kind: flat[rank * length : (rank + 1) * length] for kind, flat in flats.items()}
            for flats, length in zip(joined, lengths, strict=True)
        ]
        pairs = [*zip(pieces, lengths, strict=True)]
        filled = [{kind: zero_states.padded(a, length) for kind, a in own.items()} for own, length in pairs]
        yield {
            "clip_grad": 1.0,
            "base_optimizer_state": _adam(filled, held),
            # Unlike the moments, these stop ahead of the padding.
            "single_partition_of_fp32_groups": [to_torch(own[MASTER]) for own in pieces],
            "group_paddings": [length - len(own[MASTER]) for own, length in pairs],
            "param_alignment_paddings": [[0] * len(group) for group in groups],
            "partition_count": [world] * len(groups),
            "ds_version": zero_states.VERSION,
            "param_slice_mappings": [_addresses(own, rank) for own in ranges],
        }


def _joined(saved: Saved, group: Sequence[str], kind: str) -> Array:
    if STEP.name not in saved.whole:
        return np.concatenate([saved.whole[name].ravel() for name in group]).astype(np.float32)
    # From the ranks, since one of them may be at another step.
    keys = [f"{name}.{kind}" for name in group]
    return np.concatenate([held[key] for key in keys for held in saved.ranks if key in held])


def _addresses(ranges: Sequence[tuple[int, str, range]], rank: int) -> dict[str, object]:
    addresses: dict[str, object] = OrderedDict()
    start = 0
    for holder, name, kept in ranges:
        if holder == rank:
            addresses[name] = zero_states.fragment_address(numel=len(kept), start=start)
            start += len(kept)
    return addresses


def _stage3(saved: Saved, groups: Sequence[Sequence[str]]) -> Iterator[dict[str, Any]]:
    """A group's parameters are cut, and then joined."""
    world = len(saved.ranks)

    def flat(held: Mapping[str, Array], group: Sequence[str], kind: str) -> Array:
        pieces = (held[f"{name}.{kind}" if STEP.name in saved.whole else name] for name in group)
        sizes = (-(-saved.whole[name].size // world) for name in group)
        return np.concatenate([*map(zero_states.padded, pieces, sizes)]).astype(np.float32)

    for held in saved.ranks:
        flats = [{kind: flat(held, group, kind) for kind in _kinds(saved, group)} for group in groups]
        yield {
            "partition_count": world,
            "optimizer_state_dict": _adam(flats, held),
            "fp32_flat_groups": [to_torch(own[MASTER]) for own in flats],
        }


def _kinds(saved: Saved, group: Sequence[str]) -> list[str]:
    """A flat buffer cannot lack one parameter's moment, so then it is not there at all."""
    return [k for k in STATES if k == MASTER or all(f"{name}.{k}" in saved.whole for name in group)]


def _adam(groups: Sequence[Mapping[str, Array]], held: Mapping[str, Array]) -> dict[str, Any]:
    """Adam's own state dict, to which each group is one parameter."""
    state = {
        number: {"step": to_torch(held[STEP.name]), **{k: to_torch(own[k]) for k in MOMENTS if k in own}}
        for number, own in enumerate(groups)
        if STEP.name in held
    }
    return {"state": state, "param_groups": zero_states.adam_groups(len(groups))}


def read(path: Path, side: Side) -> Found:
    """The parameters may be in any groups and in any order, since the files say which."""
    stage, world, folder = _stage(side), len(side.holding.ranks), zero_states.tagged(path, "latest")
    prefix = "bf16_" * any(folder.glob("bf16_*_optim_states.pt"))
    names = (
        map(zero_states.stage3_model_file, range(world)) if stage == 3 else [zero_states.STAGE2_MODEL_FILE]
    )
    with pickled.expecting(folder, f"ZeRO stage {stage}"):
        models = [pickled.load(folder / name) for name in names]
        files = [folder / (prefix + _optimizer_file(rank)) for rank in range(world)]
        ranks = [pickled.load(file)["optimizer_state_dict"] for file in files]
        if (count := np.max(ranks[0]["partition_count"])) != world:
            raise BadOutput(f"{files[0]}: is cut for {count} ranks, not {world}")
        adam, masters = _KEYS[stage]
        flats = {MASTER: [rank[masters] for rank in ranks]}
        states = [
            [*rank[adam]["state"].values()] if side.form.settings["optimizer"] else [] for rank in ranks
        ]
        for kind in MOMENTS:
            if all(own and all(kind in state for state in own) for own in states):
                flats[kind] = [[state[kind] for state in own] for own in states]
        trained: dict[str, dict[str, Array]] = defaultdict(dict)
        for kind, by_rank in flats.items():
            arrays = [[*map(to_numpy, own)] for own in by_rank]
            shapes, gaps = models[0]["param_shapes"], ranks[0].get("param_alignment_paddings")
            for name, array in (
                _from_stage2(arrays, shapes, gaps) if stage == 2 else _from_stage3(arrays, shapes)
            ):
                trained[name][kind] = array
        steps = {float(state["step"]) for own in states for state in own if "step" in state}
        tensors = zero_states.gathered(side, models, trained, steps)
        # A stage 2 engine loads the module's own copy too, and computes with it until its next step.
        for name in [*tensors] if stage == 2 else ():
            if name in models[0]["module"] or name in side.model.in_memory:
                _check_copy(name, to_numpy(models[0]["module"][name]), tensors)
    return Found(tensors)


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
        size = partition_size(sum(shape.numel() for shape in shapes.values()) + sum(own_gaps), len(flats))
        # An engine puts each rank's piece at that rank's own place, however long the others are.
        flat, start = np.concatenate([zero_states.padded(own[number], size) for own in flats]), 0
        for (name, shape), gap in zip(shapes.items(), own_gaps, strict=True):
            yield name, flat[start : start + shape.numel()].reshape(shape)
            start += shape.numel() + gap


def _from_stage3(
    flats: Sequence[Sequence[Array]], groups: Sequence[Mapping[str, Any]]
) -> Iterator[tuple[str, Array]]:
    rows, start = np.stack([np.concatenate(own) for own in flats]), 0
    for name, shape in (entry for shapes in groups for entry in shapes.items()):
        stop = start + -(-shape.numel() // len(flats))
        yield name, rows[:, start:stop].ravel()[: shape.numel()].reshape(shape)
        start = stop


def _stage(side: Side) -> int:
    return int(side.form.name.removeprefix("zero"))


def _optimizer_file(rank: int) -> str:
    return f"zero_pp_rank_{rank}_mp_rank_00_optim_states.pt"
