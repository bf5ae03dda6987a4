"""The folder that a DeepSpeed engine saves beneath AutoTP and AutoEP: plain ZeRO for each part, merged."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from shardcheck.contract.errors import BadOutput
from shardcheck.fixtures import pickled
from shardcheck.fixtures.saving import Found, Saved
from shardcheck.forms.conversion import Side
from shardcheck.forms.optimizer import STATES, STEP
from shardcheck.kit.zero_states import MASTERS, Engine, model_files, optimizer_file
from shardcheck.systems.zero import fixture, fixture_notes, fixture_states
from shardcheck.systems.zero.layout import whole_tensors
from shardcheck.systems.zero.parallel_layout import EXPERT, Part, Plan, plan_of
from shardcheck.tensors.arrays import to_torch
from shardcheck.tensors.dtypes import Array

# What an optimizer's file has for each group, by stage.
_BY_GROUP = {
    2: (MASTERS[2], "partition_count", "group_paddings", "param_alignment_paddings", "param_slice_mappings"),
    3: (MASTERS[3],),
}


def write(saved: Saved) -> dict[str, bytes]:
    side, stage = saved.side, fixture.stage_of(saved.side)
    plan, tp = plan_of(side.model, side.form.settings), side.form.settings["tp"]
    seats: dict[int, list[tuple[Engine, int, dict[str, Any]]]] = defaultdict(list)
    for part in (*plan.dense, *plan.experts):
        own = _saved_part(saved, plan, part)
        engine = fixture_states.engine_of(own, stage)
        for index, state in enumerate(fixture.optimizer_states(own, engine)):
            seats[part.ranks[index]].append((engine, index, state))
    notes, states = fixture_notes.Notes(plan, stage), dict[str, Any]()
    for rank in (rank for rank in seats if rank not in saved.lost_ranks):
        (engine, index, state), *experts = seats[rank]
        model = fixture_states.model_state(engine, index)
        for others, _, added in experts:
            state = _with_experts(state, added, stage, len(plan.experts))
            model["param_shapes"] += others.model_state(0)["param_shapes"]
            # Beneath TP, the writers are chosen by their place among the dense ranks.
            if stage == 2 and index < len(plan.experts):
                files = _expert_files(others.module, rank % len(plan.experts), rank % tp, plan.layers)
                states |= {
                    name: held | notes.expert(rank) for name, held in files.items() if name not in states
                }
        name = optimizer_file(index, fixture.is_bfloat16(engine), rank % tp)
        states[name] = notes.optimizer(state, model["param_shapes"], rank)
        if stage == 3 or index == 0:
            states[model_files(stage, engine.world, rank % tp)[index]] = notes.model(model, rank)
    encoded = {f"{engine.tag}/{name}": fixture_states.encoded(state) for name, state in states.items()}
    return {**encoded, "latest": engine.tag.encode(), **saved.side_files}


def _side_of(side: Side, part: Part) -> Side:
    whole = whole_tensors(part.model, side.form.settings)
    return Side(side.form, part.model, replace(side.holding, whole=whole))


def _saved_part(saved: Saved, plan: Plan, part: Part) -> Saved:
    side, whole = _side_of(saved.side, part), {}
    for name in (name for name in side.holding.whole or () if name in saved.whole):
        whole[name] = saved.whole[name]
        if cut := plan.cuts.get(_weight_of(name)):
            whole[name] = np.split(whole[name], cut.ends[1:-1], cut.axis)[part.ranks.start].copy()
    return Saved(side, [saved.ranks[rank] for rank in part.ranks], whole, {})


def _weight_of(name: str) -> str:
    weight, _, kind = name.rpartition(".")
    return weight if kind in STATES else name


def _with_experts(dense: dict[str, Any], experts: dict[str, Any], stage: int, ep: int) -> dict[str, Any]:
    """The experts' groups follow the others."""
    first, second = (state[fixture.ADAM[stage]] for state in (dense, experts))
    count, marks = len(first["param_groups"]), {"name": f"ep_size_{ep}", "moe": True}
    groups = [group | marks | {"params": [count + n]} for n, group in enumerate(second["param_groups"])]
    adam = {
        "state": first["state"] | {count + number: state for number, state in second["state"].items()},
        "param_groups": first["param_groups"] + groups,
    }
    return dense | {key: dense[key] + experts[key] for key in _BY_GROUP[stage]} | {fixture.ADAM[stage]: adam}


def _expert_files(
    module: Mapping[str, Array], ep_rank: int, tp_rank: int, layers: list[str]
) -> dict[str, dict[str, Any]]:
    files: dict[str, dict[str, Any]] = defaultdict(dict)
    for name, stack in module.items():
        layer = layers.index(name.rpartition(".experts.")[0])
        for expert, array in enumerate(stack, ep_rank * len(stack)):
            files[_expert_file(layer, expert, tp_rank)][f"{name}.{expert}"] = to_torch(array.copy())
    return files


def _expert_file(layer: int, expert: int, tp_rank: int) -> str:
    return f"layer_{layer}_expert_{expert}_mp_rank_{tp_rank:02}_model_states.pt"


def read(path: Path, side: Side) -> Found:
    """The parameters may be in any groups and in any order, but must be cut as the form has them."""
    stage, folder = fixture.stage_of(side), fixture_states.tagged(path, "latest")
    plan, bfloat16 = plan_of(side.model, side.form.settings), any(folder.glob("bf16_*_optim_states.pt"))
    tp, slices = len(plan.dense), defaultdict[str, list[Array]](list)
    with pickled.expecting(folder, f"ZeRO stage {stage} beneath tensor and expert parallelism"):
        lanes = [
            [pickled.load(folder / name) for name in model_files(stage, len(part.ranks), part.ranks.start)]
            for part in plan.dense
        ]
        for part in (*plan.dense, *plan.experts):
            is_sparse, models = part in plan.experts, lanes[part.ranks.start % tp]
            shapes = models[0]["param_shapes"]
            groups = [n for n, group in enumerate(shapes) if any(map(EXPERT.fullmatch, group)) == is_sparse]
            first = models[0] | {"param_shapes": [shapes[n] for n in groups]}
            first["shared_params"] = lanes[0][0]["shared_params"]
            if is_sparse:
                module = dict(_stacked_experts(folder, plan, part)) if stage == 2 else {}
                first |= {"module": module, "buffer_names": [], "frozen_param_shapes": {}}
            files = [folder / optimizer_file(rank // tp, bfloat16, rank % tp) for rank in part.ranks]
            ranks = [_only(pickled.load(file)["optimizer_state_dict"], groups, stage) for file in files]
            for name, array in fixture.joined(_side_of(side, part), [first, *models[1:]], ranks).items():
                slices[name].append(array)
        return Found({name: _whole(name, arrays, plan) for name, arrays in slices.items()})


def _only(state: dict[str, Any], groups: list[int], stage: int) -> dict[str, Any]:
    kept = {key: [state[key][n] for n in groups] for key in _BY_GROUP[stage] if key in state}
    adam = state[fixture.ADAM[stage]]["state"]
    return state | kept | {fixture.ADAM[stage]: {"state": {n: adam[n] for n in groups if n in adam}}}


def _stacked_experts(folder: Path, plan: Plan, part: Part) -> Iterator[tuple[str, Any]]:
    import torch

    layers, ep_rank = plan.layers, part.ranks.start
    for name in part.model.in_memory:
        layer, own = layers.index(name.rpartition(".experts.")[0]), plan.cuts[name].ends[ep_rank:]
        files = {n: folder / _expert_file(layer, n, ep_rank % len(plan.dense)) for n in range(*own[:2])}
        yield name, torch.stack([pickled.load(file)[f"{name}.{n}"] for n, file in files.items()])


def _whole(name: str, slices: list[Array], plan: Plan) -> Array:
    if cut := plan.cuts.get(_weight_of(name)):
        if (found := [each.shape[cut.axis] for each in slices]) != (wanted := np.diff(cut.ends).tolist()):
            raise BadOutput(f"{name} is cut into slices of {found}, not {wanted}")
        return np.concatenate(slices, cut.axis)
    if len(slices) < len(plan.dense) or any(each.tobytes() != slices[0].tobytes() for each in slices):
        what = "the optimizer's step" if name == STEP.name else name
        raise BadOutput(f"{what} is not the same on every tensor-parallel or expert rank")
    return slices[0]
