"""A DeepSpeed ZeRO folder, as the float32 state dict that its `zero_to_fp32.py` would write."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import repeat
from typing import Any, NamedTuple, TypeAlias

from shardcheck.checkpoints.files.rank_files import RankFile
from shardcheck.checkpoints.storage.folders import SourceFolder
from shardcheck.checkpoints.tensors.inventory import Builder, Inventory, Payload
from shardcheck.contract.errors import Refusal
from shardcheck.contract.files import sizes, understanding
from shardcheck.systems.zero import zero_files
from shardcheck.systems.zero.slices import LAYERS, Holding, Slices, aligned, flat
from shardcheck.systems.zero.zero_files import ZeroFiles
from shardcheck.tensors.boxes import Shape
from shardcheck.tensors.dtypes import FLOATS

WHOLE_WEIGHTS = r".*\.safetensors|pytorch_model.*\.bin"
# Each rank's flat buffers, of weights or of one moment.
Flats: TypeAlias = Sequence[Sequence[Payload]]


class Seat(NamedTuple):
    """A rank among those that share out one slice."""

    place: int
    among: int
    ep_rank: int = 0


def detect(source: SourceFolder) -> bool:
    """Trainers put whole weights beside `latest`. Those are what their folder stands for."""
    points_to_a_tag = source.is_folder and "latest" in source.names
    has_weights = source.matching(WHOLE_WEIGHTS)
    return bool(source.matching(zero_files.ANY_FILE)) or (points_to_a_tag and not has_weights)


def read(source: SourceFolder) -> Inventory:
    saves, builder = zero_files.load(source), Builder()
    first = saves[0].models[0]
    with understanding(first.file.path, zero_files.WHAT):
        model, slices = first.saved, Slices(first, len(saves))
        flats = [[master_weights(held, save.stage) for held in save.optimizers] for save in saves]
        pieces = [*buffers(model), *frozen(saves, slices), *unflattened(saves, slices, flats)]
        pieces += _untrained_experts(source, slices, {piece.name for piece in pieces})
        pieces += aliases(model, pieces)
        for piece in pieces:
            add(builder, piece)
        lost = model["module"].keys() - {piece.name for piece in pieces}
        lost = sorted(name for name in lost if not slices.is_router_alias(name))
    builder.extras.left_behind += [f"{name!r}, which zero_to_fp32 leaves out too" for name in lost]
    return builder.finish()


def master_weights(held: RankFile, stage: int) -> list[Payload]:
    with understanding(held.file.path, zero_files.WHAT):
        return list(held.saved["single_partition_of_fp32_groups" if stage < 3 else "fp32_flat_groups"])


def unflattened(saves: Sequence[ZeroFiles], slices: Slices, flats: Sequence[Flats]) -> Iterable[Holding]:
    """`saves` and `flats` are by tensor-parallel rank."""
    pieces: list[Holding] = []
    for tp_rank, (save, own) in enumerate(zip(saves, flats, strict=True)):
        for held in save.optimizers:
            dense, rank = Seat(held.rank, len(save.optimizers)), held.rank * len(saves) + tp_rank
            sparse = _expert_seat(saves, slices, rank) if slices.experts else dense
            seats = defaultdict(repeat(dense).__next__, dict.fromkeys(slices.experts, sparse))
            with understanding(held.file.path, zero_files.WHAT):
                for piece in (_joined if save.stage < 3 else _each_split)(save, held, own[held.rank], seats):
                    pieces += slices.placed(piece._replace(rank=rank), tp_rank, sparse.ep_rank)
    return aligned(pieces) if saves[1:] else pieces


def _expert_seat(saves: Sequence[ZeroFiles], slices: Slices, rank: int) -> Seat:
    save, ep = saves[rank % len(saves)], slices.ep
    first, among = save.models[0], len(saves) * len(save.optimizers) // ep
    if save.stage == 3:
        layer = save.models[rank // len(saves)].saved[LAYERS][0]
        return Seat(layer["expert_data_parallel_rank"], among, layer["ep_rank"])
    if first.saved["mp_world_size"] != len(saves):
        cause = "has experts beneath sequence parallelism, which are read only under stage 3"
        raise Refusal(f"{first.file.path}: {cause}", "invalid_document")
    # With use_data_before_expert_parallelism, neighbours share out the same experts. The config may be only
    # a path, so this goes by whether the first few ranks already reach the last of their parameters.
    last, early = (_experts_on(save.optimizers[n], slices) for n in (-1, 0 if saves[1:] else among - 1))
    if len(saves) == 1 and last == early:
        return Seat(rank % among, among, rank // among)
    return Seat(rank // ep, among, rank % ep)


def _experts_on(held: RankFile, slices: Slices) -> set[str]:
    return {name for group in held.saved["param_slice_mappings"] for name in group if name in slices.experts}


def _untrained_experts(source: SourceFolder, slices: Slices, found: Collection[str]) -> Iterator[Holding]:
    """Before stage 3 each expert has a file too. Only those have all the experts that no optimizer has."""
    # With more TP than EP ranks, several write one expert.
    present = defaultdict(list)
    for name in source.matching(zero_files.EXPERT_FILE):
        present[name.partition("_mp_rank_")[0]].append(name)
    for layer in (layer for layer in slices.layers if layer["checkpoint_format"] == "per_expert_files"):
        names = [name for name in layer["affine_maps"]["params"] if name not in found]
        for expert in range(layer["num_experts"]):
            stem = f"layer_{layer['moe_layer_id']}_expert_{expert}"
            for file in map(source.file, present[stem] or [f"{stem}_mp_rank_00_model_states.pt"]):
                saved = zero_files.load_file(file) if names else {}
                for name in names:
                    shape = slices.whole_shape(name, ())
                    piece = flat(Holding(name, shape[1:], saved[f"{name}.{expert}"], 0))
                    yield piece._replace(shape=shape, offset=(expert, 0, 0), extent=(1, *shape[1:]))


def add(builder: Builder, piece: Holding) -> None:
    builder.add(
        piece.name,
        piece.payload,
        shape=piece.shape,
        offset=piece.offset,
        extent=piece.extent,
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


def frozen(saves: Sequence[ZeroFiles], slices: Slices) -> Iterator[Holding]:
    """But for experts, of which a model's file has only one rank's."""
    for tp_rank, save in enumerate(saves):
        for piece in _frozen(save.models, save.stage):
            if piece.name not in slices.experts:
                yield from slices.placed(piece._replace(rank=piece.rank * len(saves) + tp_rank), tp_rank)


def _frozen(models: Sequence[RankFile], stage: int) -> Iterator[Holding]:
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


def _joined(
    save: ZeroFiles, held: RankFile, flats: Sequence[Payload], seats: Mapping[str, Seat]
) -> Iterator[Holding]:
    """Stages 1 and 2 join a group's parameters, pad to a multiple of twice the world size, and split."""
    gaps = save.optimizers[0].saved.get("param_alignment_paddings")
    for group, shapes in enumerate(save.models[0].saved["param_shapes"]):
        starts, total = {}, 0
        for index, (name, shape) in enumerate(shapes.items()):
            starts[name] = total
            total += math.prod(sizes(shape)) + (gaps[group][index] if gaps else 0)
        seat = seats[next(iter(shapes), "")]
        share = 2 * -(-total // (2 * seat.among))
        payload, begin = flats[group], seat.place * share
        # The padding is there or not, depending on the version.
        _check_length(held, payload.shape, _clamp(total - begin, share), share, f"group {group}")
        for name, start in starts.items():
            size = math.prod(shapes[name])
            first, last = _clamp(begin - start, size), _clamp(begin + share - start, size)
            if first < last or (size == 0 and seat.place == 0):
                at = start + first - begin if size else 0
                yield Holding(name, shapes[name], payload, held.rank, (first, last), at)


def _each_split(
    save: ZeroFiles, held: RankFile, flats: Sequence[Payload], seats: Mapping[str, Seat]
) -> Iterator[Holding]:
    """Stage 3 pads and splits each parameter by itself. A rank's parts fill its flat groups in order."""
    groups = save.models[0].saved["param_shapes"]
    shapes = {name: sizes(shape) for group in groups for name, shape in group.items()}
    parts = {name: _share(math.prod(shape), *seats[name][:2]) for name, shape in shapes.items()}
    total = sum(share for share, _ in parts.values())
    _check_length(held, (sum(group.shape[0] for group in flats),), total, total, "its flat groups")
    group = start = 0
    for name, (share, flat_range) in parts.items():
        while share and start == flats[group].shape[0]:
            group, start = group + 1, 0
        yield Holding(name, shapes[name], flats[group], held.rank, flat_range, start)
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
