"""A DeepSpeed ZeRO folder, as the float32 state dict that its `zero_to_fp32.py` would write."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

from shardcheck.checkpoints.files.rank_files import RankFile
from shardcheck.checkpoints.storage.folders import SourceFolder
from shardcheck.checkpoints.tensors.inventory import Builder, Inventory, Payload
from shardcheck.contract.errors import Refusal
from shardcheck.contract.files import sizes, understanding
from shardcheck.systems.zero import zero_files
from shardcheck.tensors.boxes import Shape
from shardcheck.tensors.dtypes import FLOATS

WHOLE_WEIGHTS = r".*\.safetensors|pytorch_model.*\.bin"
# Each rank's flat buffers, of weights or of one moment.
Flats: TypeAlias = Sequence[Sequence[Payload]]


class Holding(NamedTuple):
    name: str
    shape: Shape
    payload: Payload
    rank: int
    # The tensor's elements that it holds, and where they start in the payload. None if it is the tensor.
    flat_range: tuple[int, int] | None = None
    start: int = 0
    role: str = "parameter"


def detect(source: SourceFolder) -> bool:
    """Trainers put whole weights beside `latest`. Those are what their folder stands for."""
    points_to_a_tag = source.is_folder and "latest" in source.names
    has_weights = source.matching(WHOLE_WEIGHTS)
    return bool(source.matching(zero_files.ANY_FILE)) or (points_to_a_tag and not has_weights)


def read(source: SourceFolder) -> Inventory:
    stage, optimizers, models = zero_files.load(source)
    builder = Builder()
    with understanding(models[0].file.path, zero_files.WHAT):
        model = models[0].saved
        flats = [master_weights(held, stage) for held in optimizers]
        trainable = unflattened(stage, model, optimizers, flats)
        pieces = [*buffers(model), *frozen(models, stage), *trainable]
        pieces += aliases(model, pieces)
        for piece in pieces:
            add(builder, piece)
        lost = sorted(model["module"].keys() - {piece.name for piece in pieces})
    builder.extras.left_behind += [f"{name!r}, which zero_to_fp32 leaves out too" for name in lost]
    return builder.finish()


def master_weights(held: RankFile, stage: int) -> list[Payload]:
    with understanding(held.file.path, zero_files.WHAT):
        return list(held.saved["single_partition_of_fp32_groups" if stage < 3 else "fp32_flat_groups"])


def unflattened(
    stage: int, model: dict[str, Any], optimizers: Sequence[RankFile], flats: Flats
) -> Iterator[Holding]:
    return _joined(model, optimizers, flats) if stage < 3 else _each_split(model, optimizers, flats)


def add(builder: Builder, piece: Holding) -> None:
    builder.add(
        piece.name,
        piece.payload,
        shape=piece.shape,
        flat_range=piece.flat_range,
        before=(piece.start,) if piece.flat_range else None,
        dtype="float32" if piece.payload.dtype in FLOATS else None,
        rank=piece.rank,
        role=piece.role,
    )


def aliases(model: dict[str, Any], pieces: Sequence[Holding]) -> list[Holding]:
    """Stage 2 also lists as tied what merely starts at one address. What is stored by itself is not tied."""
    by_name: dict[str, list[Holding]] = {}
    for piece in pieces:
        by_name.setdefault(piece.name, []).append(piece)
    return [
        piece._replace(name=alias)
        for alias, holder in (model.get("shared_params") or {}).items()
        if alias not in by_name
        for piece in by_name.get(holder, [])
    ]


def buffers(model: dict[str, Any]) -> Iterator[Holding]:
    """Rank 0's. DeepSpeed does not keep the ranks' buffers in step."""
    for name in model["buffer_names"]:
        if name in model["module"]:
            yield Holding(
                name, model["module"][name].shape, model["module"][name], 0, role="persistent_buffer"
            )


def frozen(models: Sequence[RankFile], stage: int) -> Iterator[Holding]:
    for name, shape in (models[0].saved.get("frozen_param_shapes") or {}).items():
        for held in models:
            with understanding(held.file.path, zero_files.WHAT):
                payload = held.saved["frozen_param_fragments"][name]
                if stage < 3:
                    yield Holding(name, sizes(shape), payload, 0)
                    continue
                share, flat_range = _share(math.prod(sizes(shape)), held.rank, len(models))
                _check_length(held, payload.shape, share, share, repr(name))
                yield Holding(name, sizes(shape), payload, held.rank, flat_range)


def _joined(model: dict[str, Any], optimizers: Sequence[RankFile], flats: Flats) -> Iterator[Holding]:
    """Stages 1 and 2 join a group's parameters, pad to a multiple of twice the world size, and split."""
    gaps = optimizers[0].saved.get("param_alignment_paddings")
    for group, shapes in enumerate(model["param_shapes"]):
        starts, total = {}, 0
        for index, (name, shape) in enumerate(shapes.items()):
            starts[name] = total
            total += math.prod(sizes(shape)) + (gaps[group][index] if gaps else 0)
        share = 2 * -(-total // (2 * len(optimizers)))
        for held in optimizers:
            with understanding(held.file.path, zero_files.WHAT):
                payload, begin = flats[held.rank][group], held.rank * share
                # The padding is there or not, depending on the version.
                _check_length(held, payload.shape, _clamp(total - begin, share), share, f"group {group}")
            for name, start in starts.items():
                size = math.prod(shapes[name])
                first, last = _clamp(begin - start, size), _clamp(begin + share - start, size)
                if first < last or (size == 0 and held.rank == 0):
                    at = start + first - begin if size else 0
                    yield Holding(name, shapes[name], payload, held.rank, (first, last), at)


def _each_split(model: dict[str, Any], optimizers: Sequence[RankFile], flats: Flats) -> Iterator[Holding]:
    """Stage 3 pads and splits each parameter by itself. A rank's parts fill its flat groups in order."""
    shapes = {name: sizes(shape) for group in model["param_shapes"] for name, shape in group.items()}
    for held in optimizers:
        parts = {name: _share(math.prod(shape), held.rank, len(optimizers)) for name, shape in shapes.items()}
        with understanding(held.file.path, zero_files.WHAT):
            groups = flats[held.rank]
            total = sum(share for share, _ in parts.values())
            _check_length(held, (sum(group.shape[0] for group in groups),), total, total, "its flat groups")
            group = start = 0
            for name, (share, flat_range) in parts.items():
                while share and start == groups[group].shape[0]:
                    group, start = group + 1, 0
                yield Holding(name, shapes[name], groups[group], held.rank, flat_range, start)
                start += share


def _share(size: int, rank: int, world_size: int) -> tuple[int, tuple[int, int]]:
    """The padded length of each rank's part of a stage 3 parameter, and the elements in this rank's."""
    share = -(-size // world_size)
    return share, (min(rank * share, size), min((rank + 1) * share, size))


def _check_length(held: RankFile, shape: Shape, least: int, most: int, what: str) -> None:
    if len(shape) != 1 or not least <= shape[0] <= most:
        cause = f"it holds {math.prod(shape)} elements of {what}, where the model's shapes call for {least}"
        raise Refusal(f"{held.file.path}: is from another checkpoint: {cause}", "shape_mismatch")


def _clamp(value: int, most: int) -> int:
    return min(max(value, 0), most)
