"""DeepSpeed's universal checkpoint: a folder for each parameter, with its master and moments whole.

It is written as `ds_to_universal` makes it of stage 2, and read as that makes it of any save.
"""

from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from shardcheck.fixtures import pickled
from shardcheck.fixtures.saving import Found, Saved, torch_saved
from shardcheck.forms.conversion import Side
from shardcheck.forms.optimizer import MASTER, STATES, STEP
from shardcheck.kit.zero_states import model_files
from shardcheck.models.model import Model
from shardcheck.systems.zero import fixture_notes, fixture_states
from shardcheck.systems.zero.layout import whole_tensors
from shardcheck.systems.zero.parallel_layout import autoep_names, with_autoep_names
from shardcheck.tensors.arrays import to_numpy, to_torch
from shardcheck.tensors.boxes import Shape
from shardcheck.tensors.dtypes import Array

_POINTER = "latest_universal"
_SHARED_FILE = "zero/optimizer_state.pt"


def write(saved: Saved) -> dict[str, bytes]:
    whole, engine = saved.whole, fixture_states.engine_of(saved, 2)
    trained = {name for group in engine.groups for name in group}
    shared = {**fixture_states.loss_scaling(), "clip_grad": 1.0, "zero_stage": 2}
    shared |= {
        "ds_version": fixture_states.VERSION,
        "param_groups": fixture_states.adam_groups(len(engine.groups)),
    }
    files = {
        model_files(2, 1)[0]: fixture_states.encoded(fixture_states.model_state(engine)),
        _SHARED_FILE: fixture_states.encoded(shared),
    }
    step = torch_saved(to_torch(whole[STEP.name])) if STEP.name in whole else None
    for name in engine.module:
        state = {MASTER: whole[name], **{k: whole[f"{name}.{k}"] for k in STATES if f"{name}.{k}" in whole}}
        for kind, array in state.items():
            entry = {
                "param": to_torch(array.astype(np.float32)),
                **({"cat_dim": 0} if name in trained else {}),
            }
            files[_file(name, kind)] = torch_saved(entry)
        if step and name in trained:
            files[_file(name, "step")] = step
    tag = f"{engine.tag}_universal"
    return {
        **{f"{tag}/{name}": data for name, data in files.items()},
        _POINTER: tag.encode(),
        **saved.side_files,
    }


def read(path: Path, side: Side) -> Found:
    """Buffers, ties and frozen parameters are in the model states, which `ds_to_universal` copies."""
    folder = fixture_states.tagged(path, _POINTER)
    kinds = STATES if side.form.settings["optimizer"] else (MASTER,)
    with pickled.expecting(folder, "a universal checkpoint"):
        count = len([*folder.glob("zero_pp_rank_*_mp_rank_00_model_states.pt")])
        stage, tp = 3 if count else 2, len([*folder.glob("*mp_rank_*_model_states.pt")]) // (count or 1)
        lanes = [
            [pickled.load(folder / n) for n in model_files(stage, count, rank)] for rank in range(tp or 1)
        ]
        models, sliced = lanes[0], fixture_notes.whole_shapes(lanes[0][0])
        shapes = {
            name: sliced.get(name, shape) for g in models[0]["param_shapes"] for name, shape in g.items()
        }
        trained = {
            name: {kind: _tensor(file).reshape(shape) for kind, file in files.items() if file.is_file()}
            for name, shape in shapes.items()
            if (files := {kind: folder / _file(name, kind) for kind in kinds})[MASTER].is_file()
        }
        steps = _steps(folder, [*trained]) if side.form.settings["optimizer"] else []
        if has_autoep := bool(models[0].get("ds_autoep_layers")):
            whole = whole_tensors(with_autoep_names(side.model), side.form.settings)
            side = replace(side, holding=replace(side.holding, whole=whole))
        tensors = fixture_states.gathered(side, models, trained, {*map(float, steps)})
        if lanes[1:]:
            tensors |= _frozen_joined(
                [fixture_states.gathered(side, each, {}, set()) for each in lanes], sliced
            )
            tensors |= {name: tensors[to] for name, to in models[0]["shared_params"].items() if to in tensors}
        return Found(_without_autoep_names(tensors, side.model) if has_autoep else tensors)


def _frozen_joined(slices: list[dict[str, Array]], shapes: dict[str, Shape]) -> dict[str, Array]:
    """Each tensor-parallel rank's model states keep its own."""
    return {
        name: np.concatenate(
            [each[name] for each in slices], int(np.argmax(np.subtract(shapes[name], own.shape)))
        )
        for name, own in slices[0].items()
        if shapes.get(name, own.shape) != own.shape
    }


def _without_autoep_names(tensors: dict[str, Array], model: Model) -> dict[str, Array]:
    found = dict(tensors)
    for (name, parts), end in product(autoep_names(model), ("", *(f".{kind}" for kind in STATES))):
        if parts[0] + end in found:
            arrays = [found.pop(part + end) for part in parts]
            found[name + end] = np.concatenate(arrays, 1) if parts[1:] else arrays[0]
    return found


def _steps(folder: Path, names: list[str]) -> list[Any]:
    """Stage 2 has a file for each parameter's, and stage 3 keeps the first rank's state dict."""
    shared = pickled.load(folder / _SHARED_FILE)
    if "optimizer_state_dict" in shared:
        return [state["step"] for state in shared["optimizer_state_dict"]["state"].values()]
    return [pickled.load(folder / _file(name, "step")) for name in names]


def _tensor(file: Path) -> Array:
    entry = pickled.load(file)
    return to_numpy(entry["param"] if isinstance(entry, dict) else entry)


def _file(name: str, kind: str) -> str:
    return f"zero/{name}/{'fp32' if kind == MASTER else kind}.pt"
