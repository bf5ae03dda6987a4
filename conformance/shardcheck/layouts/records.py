"""Turning placed pieces into the targets and fragments of a request or manifest."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import msgspec

from shardcheck.layouts.fragments import DeclaredPadding, Fragment, Padding, Part, Replica, Target
from shardcheck.layouts.placement import Piece
from shardcheck.tensors.boxes import TensorInfo


def rank_file(rank: int) -> str:
    return f"rank-{rank:05}.safetensors"


def targets_of(pieces: Sequence[Piece], tensors: Mapping[str, TensorInfo]) -> list[Target]:
    """Named `rank1/w`, and `rank1/w#2` for that rank's second piece of `w`."""
    return [
        Target(
            payload_key=f"rank{piece.rank}/{piece.tensor}{suffix}",
            rank=piece.rank,
            padding=Padding(piece.before, piece.after),
            **_common(piece, tensors),
        )
        for piece, suffix in _numbered(pieces)
    ]


def fragments_of(pieces: Sequence[Piece], tensors: Mapping[str, TensorInfo]) -> list[Fragment]:
    """Named `w@1` and `w@1#2`, one file a rank. They are untied parameters of `model`, with no digest yet."""
    fragments = []
    for (piece, suffix), replica in zip(_numbered(pieces), _replicas(pieces), strict=True):
        file = rank_file(piece.rank)
        fragment = Fragment(
            fragment_id=f"{piece.tensor}@{piece.rank}{suffix}",
            fqn=piece.tensor,
            component_id="model",
            role="parameter",
            padding=_declared(piece.before, piece.after),
            local_shape=_padded_shape(piece),
            payload_file=file,
            payload_key=piece.buffer or (piece.local or piece.tensor) + suffix,
            fragment_digest=None,
            replica=replica,
            tie_group_id=None,
            shared_storage_id=None,
            partition_axes=piece.cut_dims,
            topology_coordinates=(("rank", piece.rank), *piece.coordinates),
            shard_file_id=f"r{piece.rank}",
            shard_digest_ref="",
            evidence_refs=(),
            **_common(piece, tensors),
        )
        fragments.append(fragment)
    _share_buffers(pieces, fragments)
    return fragments


def record(part: Part) -> dict[str, Any]:
    """A fragment or target as JSON data."""
    fields: dict[str, Any] = msgspec.json.decode(msgspec.json.encode(part))
    if part.flat_range is None:
        del fields["flat_range"]
    return fields


def _common(piece: Piece, tensors: Mapping[str, TensorInfo]) -> dict[str, Any]:
    return {
        "logical_tensor_id": piece.tensor,
        "dtype": tensors[piece.tensor].dtype,
        "global_shape": tensors[piece.tensor].shape,
        "element_offset": piece.box.offset,
        "element_extent": piece.box.extent,
        "flat_range": piece.flat_range,
    }


def _padded_shape(piece: Piece) -> tuple[int, ...]:
    extent = (piece.flat_range[1] - piece.flat_range[0],) if piece.flat_range else piece.box.extent
    return tuple(map(sum, zip(piece.before, extent, piece.after, strict=True)))


def _declared(before: tuple[int, ...], after: tuple[int, ...]) -> DeclaredPadding:
    return DeclaredPadding(before, after, "producer_declared" if any(before + after) else "none")


def _numbered(pieces: Sequence[Piece]) -> Iterator[tuple[Piece, str]]:
    seen: Counter[tuple[str, int]] = Counter()
    for piece in pieces:
        seen[piece.tensor, piece.rank] += 1
        number = seen[piece.tensor, piece.rank]
        yield piece, f"#{number}" if number > 1 else ""


def _replicas(pieces: Sequence[Piece]) -> Iterator[Replica]:
    counts = Counter(piece.identity for piece in pieces)
    groups: dict[object, int] = {}
    seen: Counter[object] = Counter()
    for piece in pieces:
        key = piece.identity
        group = f"g{groups.setdefault(key, len(groups))}" if counts[key] > 1 else None
        yield Replica(group, seen[key], counts[key])
        seen[key] += 1


def _share_buffers(pieces: Sequence[Piece], fragments: list[Fragment]) -> None:
    """Lay each rank's flat pieces end to end, so that each sees the others as padding."""
    buffers: dict[tuple[int, str], list[int]] = defaultdict(list)
    for index, piece in enumerate(pieces):
        if piece.buffer:
            buffers[piece.rank, piece.buffer].append(index)
    for members in buffers.values():
        total, start = sum(fragments[index].local_shape[0] for index in members), 0
        for index in members:
            fragment = fragments[index]
            padding = _declared((start,), (total - start - fragment.content.size,))
            fragments[index] = replace(fragment, padding=padding, local_shape=(total,))
            start += fragment.local_shape[0]
