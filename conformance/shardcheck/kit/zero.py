"""Writing a source as the folder that DeepSpeed saves under ZeRO stage 2 or 3.

It has the entries that hold or describe weights, but none that is an instance of a DeepSpeed class.
"""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from shardcheck.contract.errors import Unsupported
from shardcheck.kit.source import Source
from shardcheck.layouts.fragments import Fragment
from shardcheck.layouts.meshes import FlatBuffer, MeshLayout
from shardcheck.tensors.boxes import chunk

# Stage 3's `sub_group_size`. DeepSpeed's default of 1e9 splits a large model's groups as this splits ours.
SUB_GROUP_SIZE = 4
_TAG = "global_step0"
# By a flat buffer's `joined` and `align`.
_STAGES = {(True, 2): 2, (False, 1): 3}
_TRAINABLE_DTYPES = ("float32", "bfloat16", "float16")
_NOT_ZERO = "the source is not laid out as ZeRO stage 2 or 3 does it"


@dataclass(frozen=True)
class _Model:
    """What each tensor is to DeepSpeed."""

    stage: int
    # What it computes in. Its master weights are float32 all the same.
    dtype: torch.dtype
    groups: list[FlatBuffer]
    frozen: list[str]
    buffers: list[str]
    # From a tied parameter's other name to the one that it is stored under.
    shared: dict[str, str]


def write_zero(source: Source, folder: Path) -> None:
    model = _classify(source)
    (folder / _TAG).mkdir(parents=True, exist_ok=True)
    (folder / "latest").write_text(_TAG)
    prefix = "bf16_" if model.dtype == torch.bfloat16 else ""
    missing = {damage.rank for damage in source.damage if damage.kind == "missing"}
    optimizer_files = {}
    for rank in range(source.world_size):
        stem = f"zero_pp_rank_{rank}_mp_rank_00"
        optimizer_files[rank] = folder / _TAG / f"{prefix}{stem}_optim_states.pt"
        torch.save({"optimizer_state_dict": _optimizer_state(source, model, rank)}, optimizer_files[rank])
        if rank not in missing and (model.stage == 3 or rank == 0):
            name = f"{stem if model.stage == 3 else 'mp_rank_00'}_model_states.pt"
            torch.save(_model_state(source, model, rank), folder / _TAG / name)
    source.spoil(optimizer_files)


def _classify(source: Source) -> _Model:
    layout = source.layout
    stage = _stage(layout)
    records = {fragment.logical_tensor_id: fragment for fragment in source.of_rank(0)}
    groups = [buffer for buffer in layout.flat_buffers if not buffer.name.startswith("frozen.")]
    trainable = [name for group in groups for name in group.tensors]
    flat = [name for buffer in layout.flat_buffers for name in buffer.tensors]
    whole = [name for name in layout.placements if name not in flat]
    if not groups or any(source.tensors[name].dtype not in _TRAINABLE_DTYPES for name in trainable):
        raise Unsupported("ZeRO needs trainable parameters, of dtypes that float32 holds exactly")
    if any(name not in records for name in whole):
        raise Unsupported(_NOT_ZERO)
    buffers = [name for name in whole if records[name].role == "persistent_buffer"]
    shared = _shared(source.fragments, flat, [name for name in whole if name not in buffers])
    frozen = [name for name in layout.placements if name not in (*trainable, *buffers, *shared)]
    # Stage 3 splits its frozen parameters, and stage 2 keeps them whole.
    if any((name in flat) != (stage == 3) for name in frozen):
        raise Unsupported(_NOT_ZERO)
    dtypes = {source.tensors[name].dtype for name in (*trainable, *frozen)}
    dtype = next((name for name in ("bfloat16", "float16") if name in dtypes), "float32")
    return _Model(stage, getattr(torch, dtype), groups, frozen, buffers, shared)


def _stage(layout: MeshLayout) -> int:
    stages = {_STAGES.get((buffer.joined, buffer.align)) for buffer in layout.flat_buffers}
    flat = {name for buffer in layout.flat_buffers for name in buffer.tensors}
    is_cut = any(place.cuts or (place.on and name in flat) for name, place in layout.placements.items())
    if len(layout.mesh) != 1 or is_cut or len(stages) != 1 or (stage := stages.pop()) is None:
        raise Unsupported(_NOT_ZERO)
    return stage


def _shared(fragments: tuple[Fragment, ...], flat: list[str], whole: list[str]) -> dict[str, str]:
    ties = {fragment.logical_tensor_id: fragment.tie_group_id for fragment in fragments}
    holders = {ties[name]: name for name in reversed([*flat, *whole])}
    return {name: holders[ties[name]] for name in whole if ties[name] and holders[ties[name]] != name}


def _optimizer_state(source: Source, model: _Model, rank: int) -> dict[str, Any]:
    held = source.state_dict(rank, padding=True)
    padded = [held[group.name].float() for group in model.groups]
    if model.stage == 3:
        flat = [
            part.clone()
            for buffer, group in zip(padded, model.groups, strict=True)
            for part in buffer.split([sum(sub_group.values()) for sub_group in _sub_groups(source, group)])
        ]
        return {"zero_stage": 3, "partition_count": source.world_size, "fp32_flat_groups": flat}
    sizes = {fragment.logical_tensor_id: fragment.content.size for fragment in source.of_rank(rank)}
    lengths = [sum(sizes.get(name, 0) for name in group.tensors) for group in model.groups]
    return {
        "zero_stage": 2,
        "partition_count": [source.world_size] * len(padded),
        # DeepSpeed saves a view that stops ahead of the padding.
        "single_partition_of_fp32_groups": [p[:length] for p, length in zip(padded, lengths, strict=True)],
        "group_paddings": [len(p) - length for p, length in zip(padded, lengths, strict=True)],
    }


def _sub_groups(source: Source, group: FlatBuffer) -> list[dict[str, int]]:
    """Each parameter's length on one rank. A sub-group of stage 3 ends with the parameter that fills it."""
    shares = {
        name: chunk(0, math.prod(source.tensors[name].shape), source.world_size, 0)[1]
        for name in group.tensors
    }
    # zero_to_fp32 cannot find an empty parameter at the edge of a sub-group.
    if group.joined or not all(shares.values()):
        return [shares]
    found: list[dict[str, int]] = [{}]
    for name, share in shares.items():
        if sum(found[-1].values()) >= SUB_GROUP_SIZE:
            found.append({})
        found[-1][name] = share
    return found


def _model_state(source: Source, model: _Model, rank: int) -> dict[str, Any]:
    shapes = {name: torch.Size(info.shape) for name, info in source.tensors.items()}
    frozen = _whole if model.stage == 2 else lambda source, name: _partition(source, name, rank)
    return {
        "module": {name: _module_entry(source, model, name) for name in source.layout.placements},
        "buffer_names": model.buffers,
        "param_shapes": [
            {name: shapes[name] for name in part}
            for group in model.groups
            for part in _sub_groups(source, group)
        ],
        "frozen_param_shapes": {name: shapes[name] for name in model.frozen},
        "frozen_param_fragments": {name: frozen(source, name) for name in model.frozen},
        "shared_params": model.shared if rank == 0 else {},
        "global_steps": 0,
        "dp_world_size": source.world_size,
        "mp_world_size": 1,
    }


def _module_entry(source: Source, model: _Model, name: str) -> torch.Tensor:
    """Under stage 3, a module's parameters are empty stand-ins."""
    if name in model.buffers:
        return _whole(source, name)
    return (torch.empty(0) if model.stage == 3 else _whole(source, name)).to(model.dtype)


def _whole(source: Source, name: str) -> torch.Tensor:
    pieces = [fragment for fragment in source.fragments if fragment.logical_tensor_id == name]
    if not pieces[0].flat_range:
        return source.tensor(pieces[0])
    return torch.cat([source.tensor(piece) for piece in pieces]).reshape(pieces[0].global_shape)


def _partition(source: Source, name: str, rank: int) -> torch.Tensor:
    """A stage 3 parameter's share of its rank's buffer, with its own padding."""
    (piece,) = (fragment for fragment in source.of_rank(rank) if fragment.logical_tensor_id == name)
    _, length = chunk(0, piece.box.size, source.world_size, 0)
    return source.tensor(piece, padding=True).narrow(0, piece.padding.before[0], length).clone()
