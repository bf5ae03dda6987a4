"""What DeepSpeed's files share, whether they are a ZeRO or a universal checkpoint."""

from collections import OrderedDict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from shardcheck.contract.errors import BadOutput
from shardcheck.fixtures import pickled
from shardcheck.fixtures.saving import Saved
from shardcheck.forms.conversion import Side
from shardcheck.forms.optimizer import MASTER, STEP, hyperparameters, parameter_groups
from shardcheck.systems.zero.layout import is_buffer
from shardcheck.tensors.arrays import to_numpy, to_torch
from shardcheck.tensors.dtypes import NUMPY, Array

# The release whose files these are.
VERSION = "0.20.3"
STAGE2_MODEL_FILE = "mp_rank_00_model_states.pt"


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


def step_of(tensors: Mapping[str, Array]) -> int:
    return int(tensors.get(STEP.name, 0))


def groups_of(saved: Saved) -> list[list[str]]:
    groups = ([name for name in group if name in saved.whole] for group in parameter_groups(saved.side.model))
    return [*filter(None, groups)]


def adam_groups(count: int) -> list[dict[str, Any]]:
    return [{**hyperparameters(number), "params": [number]} for number in range(count)]


def loss_scaling() -> dict[str, Any]:
    scaler = LossScaler(cur_scale=1.0, dynamic=False)
    return {"loss_scaler": scaler, "dynamic_loss_scale": False, "overflow": False}


def padded(array: Array, size: int) -> Array:
    return np.concatenate([array, np.zeros(size - len(array), array.dtype)])


def model_state(saved: Saved, rank: int | None = None) -> dict[str, Any]:
    """Of a stage 3 rank, or else the one that all ranks share."""
    import torch

    model, whole, world = saved.side.model, saved.whole, len(saved.ranks)
    names, groups = [name for name in model.in_memory if name in whole], groups_of(saved)
    buffers = [name for name in names if is_buffer(model, name)]
    others = {*buffers, *model.ties, *(name for group in groups for name in group)}
    frozen = [name for name in names if name not in others]
    module = OrderedDict(
        # Under stage 3, a module's parameters are empty stand-ins.
        (name, to_torch(whole[name] if rank is None or name in buffers else whole[name].ravel()[:0]))
        for name in names
    )
    shared = {name: stored for name, stored in model.ties.items() if name in module}
    module.update({name: module[stored] for name, stored in shared.items()})

    def fragment(name: str) -> torch.Tensor:
        if rank is None:
            return module[name]
        return to_torch(padded(saved.ranks[rank][name], -(-whole[name].size // world)))

    return {
        "module": module,
        "buffer_names": buffers,
        "param_shapes": [{name: torch.Size(whole[name].shape) for name in group} for group in groups],
        "frozen_param_shapes": {name: torch.Size(whole[name].shape) for name in frozen},
        "frozen_param_fragments": {name: fragment(name) for name in frozen},
        "shared_params": {} if rank else shared,
        **dict.fromkeys(("optimizer", "lr_scheduler", "data_sampler", "random_ltd")),
        "skipped_steps": 0,
        "global_steps": step_of(whole),
        "global_samples": step_of(whole) * world,
        "dp_world_size": world,
        "mp_world_size": 1,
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


def stage3_model_file(rank: int) -> str:
    return f"zero_pp_rank_{rank}_mp_rank_00_model_states.pt"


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
        tensors[name] = flat[: shape.numel()].reshape(shape)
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
