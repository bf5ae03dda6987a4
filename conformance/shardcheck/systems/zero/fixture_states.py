"""What DeepSpeed's files share, whether they are a ZeRO or a universal checkpoint."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from shardcheck.contract.errors import BadOutput
from shardcheck.fixtures import pickled
from shardcheck.fixtures.saving import Saved
from shardcheck.forms.conversion import Side
from shardcheck.forms.optimizer import MASTER, STEP, hyperparameters, parameter_groups
from shardcheck.kit.zero_states import Engine
from shardcheck.systems.zero.layout import is_buffer
from shardcheck.tensors.arrays import to_numpy
from shardcheck.tensors.dtypes import NUMPY, Array

# The release whose files these are.
VERSION = "0.20.3"


class LossScaler(pickled.StandIn):
    pass


class fragment_address(pickled.StandIn):
    pass


_MODULES: dict[type[pickled.StandIn], str] = {
    LossScaler: "deepspeed.runtime.fp16.loss_scaler",
    fragment_address: "deepspeed.utils.tensor_fragment",
}


def encoded(state: object) -> bytes:
    return pickled.saved_as(state, _MODULES)


def engine_of(saved: Saved, stage: int) -> Engine:
    model, whole = saved.side.model, saved.whole
    module = {name: whole[name] for name in model.in_memory if name in whole}
    groups = ([name for name in group if name in whole] for group in parameter_groups(model))
    return Engine(
        stage,
        len(saved.ranks),
        module,
        [*filter(None, groups)],
        [name for name in module if is_buffer(model, name)],
        {name: stored for name, stored in model.ties.items() if name in module},
        lambda name: flat_state(saved, name, MASTER),
        int(whole.get(STEP.name, 0)),
    )


def flat_state(saved: Saved, name: str, kind: str) -> Array:
    """A parameter's state from the ranks, since one of them may be at another step. With none, its value."""
    pieces = [held[f"{name}.{kind}"].ravel() for held in saved.ranks if f"{name}.{kind}" in held]
    return np.concatenate(pieces or [saved.whole[name].ravel()])


def adam_groups(count: int) -> list[dict[str, Any]]:
    return [{**hyperparameters(number), "params": [number]} for number in range(count)]


def loss_scaling() -> dict[str, Any]:
    scaler = LossScaler(cur_scale=1.0, dynamic=False)
    return {"loss_scaler": scaler, "dynamic_loss_scale": False, "overflow": False}


def model_state(engine: Engine, rank: int = 0) -> dict[str, Any]:
    return {
        **engine.model_state(rank),
        **dict.fromkeys(("optimizer", "lr_scheduler", "data_sampler", "random_ltd")),
        "skipped_steps": 0,
        "global_samples": engine.step * engine.world,
        "checkpoint_parallel_dimensions": {"pp_degree": 1, "tp_degree": 1},
        "ds_version": VERSION,
        "universal_checkpoint_info": {"universal_checkpoint_version": 0.4},
    }


def tagged(path: Path, pointer: str) -> Path:
    """The folder that the pointer file names, or `path` if it is such a folder itself."""
    if (path / pointer).is_file():
        return path / (path / pointer).read_text(errors="replace").strip()
    if not any(path.glob("*_model_states.pt")):
        raise BadOutput(f"{path}: has no file {pointer}, and no *_model_states.pt")
    return path


def gathered(
    side: Side,
    states: Sequence[Mapping[str, Any]],
    trained: Mapping[str, Mapping[str, Array]],
    steps: set[float],
) -> dict[str, Array]:
    """The form's whole tensors, from its model states and each trained parameter's master and moments."""
    first, whole = states[0], side.holding.whole or {}
    tensors = {name: to_numpy(first["module"][name]) for name in first["buffer_names"]}
    for name, shape in (first["frozen_param_shapes"] or {}).items():
        flat = np.concatenate([to_numpy(state["frozen_param_fragments"][name]).ravel() for state in states])
        tensors[name] = flat[: math.prod(shape)].reshape(shape)
    for name, state in trained.items():
        # DeepSpeed computes with the master, rounded to the model's dtype.
        tensors[name] = state[MASTER].astype(NUMPY[whole[name].dtype if name in whole else "float32"])
        if side.form.settings["optimizer"]:
            tensors |= {f"{name}.{kind}": array for kind, array in state.items()}
    if side.form.settings["optimizer"] and steps:
        if len(steps) > 1:
            raise BadOutput(f"the optimizer's state is at different steps: {sorted(steps)}")
        tensors[STEP.name] = np.array(min(steps), np.float32)
    return tensors | {name: tensors[to] for name, to in first["shared_params"].items() if to in tensors}
