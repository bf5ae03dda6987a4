"""Writing a source as the folder that DeepSpeed saves under ZeRO stage 2 or 3."""

import math
from pathlib import Path

import numpy as np
import torch

from shardcheck.contract.errors import Unsupported
from shardcheck.kit.source import Source
from shardcheck.kit.zero_states import Engine, model_files, optimizer_file
from shardcheck.layouts.fragments import Fragment
from shardcheck.layouts.grouping import grouped
from shardcheck.layouts.meshes import FlatBuffer, MeshLayout
from shardcheck.layouts.zero import FLAT_RULES, partition_size
from shardcheck.tensors.dtypes import NUMPY, Array

# Stage 3's `sub_group_size`. DeepSpeed's default of 1e9 splits a large model's groups as this splits ours.
SUB_GROUP_SIZE = 4
# By a flat buffer's `joined` and `align`.
_STAGES = {(rule["joined"], rule["align"]): stage for stage, rule in FLAT_RULES.items()}
_TRAINABLE_DTYPES = ("float32", "bfloat16", "float16")
_NOT_ZERO = "the source is not laid out as ZeRO stage 2 or 3 does it"


def write_zero(source: Source, folder: Path) -> None:
    engine = _engine(source)
    tagged, bfloat16 = folder / engine.tag, engine.module[engine.groups[0][0]].dtype == NUMPY["bfloat16"]
    tagged.mkdir(parents=True, exist_ok=True)
    (folder / "latest").write_text(engine.tag)
    files = {rank: tagged / optimizer_file(rank, bfloat16) for rank in range(engine.world)}
    for rank, file in files.items():
        torch.save({"optimizer_state_dict": engine.optimizer_state(rank)}, file)
    missing = {damage.rank for damage in source.damage if damage.kind == "missing"}
    for rank, name in enumerate(model_files(engine.stage, engine.world)):
        if rank not in missing:
            torch.save(engine.model_state(rank), tagged / name)
    source.spoil(files)


def _engine(source: Source) -> Engine:
    """What each tensor is to DeepSpeed."""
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
    pieces = {
        own[0].logical_tensor_id: own for own in grouped(source.fragments, lambda f: f.logical_tensor_id)
    }
    # It computes in one dtype. Its master weights are float32 all the same.
    module = {name: _whole(source, pieces[name]) for name in layout.placements}
    module |= {name: array.astype(NUMPY[dtype]) for name, array in module.items() if name not in buffers}
    sub_groups = [part for group in groups for part in _sub_groups(source, group)]

    def flat_of(name: str) -> Array:
        return _whole(source, pieces[name]).ravel() if stage == 2 else _with_padding(source, pieces[name])

    return Engine(stage, source.world_size, module, sub_groups, buffers, shared, flat_of)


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


def _sub_groups(source: Source, group: FlatBuffer) -> list[list[str]]:
    """A sub-group of stage 3 ends with the parameter that fills it."""
    sizes = {name: math.prod(source.tensors[name].shape) for name in group.tensors}
    # zero_to_fp32 cannot find an empty parameter at the edge of a sub-group.
    if group.joined or not all(sizes.values()):
        return [[*sizes]]
    found: list[list[str]] = [[]]
    for name in sizes:
        if sum(partition_size(3, sizes[each], source.world_size) for each in found[-1]) >= SUB_GROUP_SIZE:
            found.append([])
        found[-1].append(name)
    return found


def _whole(source: Source, pieces: list[Fragment]) -> Array:
    if not pieces[0].flat_range:
        return source.array(pieces[0])
    return np.concatenate([*map(source.array, pieces)]).reshape(pieces[0].global_shape)


def _with_padding(source: Source, pieces: list[Fragment]) -> Array:
    """A stage 3 parameter's share of each rank's buffer, with what the case has in its padding."""
    size = partition_size(3, pieces[0].box.size, source.world_size)
    return np.concatenate(
        [source.array(each, padding=True)[each.padding.before[0] :][:size] for each in pieces]
    )
