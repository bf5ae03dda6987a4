"""What a reader finds: fragments, the bytes that hold each, and whatever is not a tensor."""

import math
import re
from collections import Counter
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import NamedTuple

from shardcheck.checkpoints.storage.files import Blob, SourceFile
from shardcheck.contract.errors import Refusal
from shardcheck.contract.files import sizes
from shardcheck.layouts.fragments import DeclaredPadding, Fragment, Replica
from shardcheck.reference.geometry import strides_of
from shardcheck.tensors.boxes import Shape
from shardcheck.tensors.dtypes import BITS, itemsize
from shardcheck.tensors.tensorfile import check_dtype

_SURROGATE = re.compile("[\ud800-\udfff]")
_UNIQUE = Replica(None, 0, 1)


@dataclass(frozen=True, slots=True)
class Payload:
    """A stored tensor. `start` is its first element's byte in the file; `strides` count elements."""

    file: SourceFile
    start: int
    dtype: str
    shape: Shape
    strides: Shape
    # torch's lazy flags: the values are the conjugates, or the negatives, of what is stored.
    conjugate: bool = False
    negative: bool = False

    @property
    def is_contiguous(self) -> bool:
        if self.strides == strides_of(self.shape):
            return True
        steps = zip(self.shape, self.strides, strides_of(self.shape), strict=True)
        return 0 in self.shape or all(size == 1 or stride == plain for size, stride, plain in steps)

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * itemsize(self.dtype)


@dataclass
class Extras:
    """Everything but tensors."""

    # Values in the state dict that are not tensors, each as `torch.save` wrote it.
    entries: dict[str, Blob] = field(default_factory=dict)
    # Files such as config.json.
    side_files: dict[str, Blob] = field(default_factory=dict)
    # Where DCP's flat names lie in the nested state dict.
    key_paths: dict[str, tuple[str | int, ...]] = field(default_factory=dict)
    # The tensors that Megatron saved as flat ranges, and will load from DCP only as such.
    # For each, on how many of its first axes, which may stack layers, a piece must have length 1.
    flattened: dict[str, int] = field(default_factory=dict)
    # The free text in safetensors headers.
    header_metadata: dict[str, str] = field(default_factory=dict)
    # Descriptions of what the source has and no destination gets.
    left_behind: list[str] = field(default_factory=list)


@dataclass
class Inventory:
    """Not yet validated."""

    fragments: list[Fragment]
    # By fragment_id.
    payloads: dict[str, Payload]
    extras: Extras = field(default_factory=Extras)


class _Placement(NamedTuple):
    shape: Shape
    offset: Shape
    extent: Shape
    padding: DeclaredPadding
    partition_axes: Shape


class Builder:
    """Makes fragments for formats that have none. Equal boxes of a tensor are replicas, and must agree."""

    def __init__(self) -> None:
        self._fragments: list[Fragment] = []
        self._payloads: dict[str, Payload] = {}
        self._repeated_ids: Counter[str] = Counter()
        # By its place in its tensor, the number of the first fragment there, and of any others.
        self._firsts: dict[tuple[object, ...], int] = {}
        self._copies: dict[int, list[int]] = {}
        self.extras = Extras()

    def add(
        self,
        name: str,
        payload: Payload,
        *,
        shape: Shape | None = None,
        offset: Shape | None = None,
        extent: Shape | None = None,
        before: Shape | None = None,
        flat_range: tuple[int, int] | None = None,
        dtype: str | None = None,
        rank: int = 0,
        role: str = "parameter",
        component: str = "model",
    ) -> None:
        """Say that `payload` holds the box (`offset`, `extent`) of a tensor of `shape`.

        By default it is the whole tensor. The box lies at `before` in the payload, and the rest is padding.
        With `flat_range`, the payload has one axis and holds only those elements of the box.
        With `dtype`, the tensor is the stored values cast to that.
        """
        shape = payload.shape if shape is None else sizes(shape)
        extent = (shape if flat_range else payload.shape) if extent is None else sizes(extent)
        offset = None if offset is None else sizes(offset)
        before = None if before is None else sizes(before)
        content = (flat_range[1] - flat_range[0],) if flat_range else extent
        path, file = payload.file.path, payload.file.name
        if not isinstance(name, str) or not name or (not name.isascii() and _SURROGATE.search(name)):
            raise Refusal(f"{path}: {name!r} is not a tensor's name", "invalid_document")
        if payload.dtype not in BITS:
            check_dtype(payload.dtype, f"{path}: {name!r}")
        if not (placed := _placement(payload.shape, content, before, shape, offset, extent)):
            stored = f"is stored with shape {list(payload.shape)}"
            raise Refusal(f"{path}: {name!r} {stored}, which is no part of {list(shape)}", "shape_mismatch")
        fragment_id = stem = f"{name}@{file}"
        while fragment_id in self._payloads:
            self._repeated_ids[stem] += 1
            fragment_id = f"{stem}#{self._repeated_ids[stem] + 1}"
        try:
            fragment = Fragment(
                fragment_id=fragment_id,
                logical_tensor_id=name,
                fqn=name,
                dtype=dtype or payload.dtype,  # type: ignore[arg-type]
                global_shape=placed.shape,
                local_shape=payload.shape,
                element_offset=placed.offset,
                element_extent=placed.extent,
                flat_range=flat_range,
                padding=placed.padding,
                role=role,  # type: ignore[arg-type]
                component_id=component,
                payload_file=file,
                payload_key=name,
                partition_axes=placed.partition_axes,
                topology_coordinates=_coordinates(rank),
                shard_file_id=file,
                replica=_UNIQUE,
                fragment_digest=None,
                tie_group_id=None,
                shared_storage_id=None,
                shard_digest_ref="",
                evidence_refs=(),
            )
        except Refusal as refusal:
            raise Refusal(f"{path}: {refusal}", refusal.code) from refusal
        number = len(self._fragments)
        self._fragments.append(fragment)
        self._payloads[fragment_id] = payload
        # Empty pieces that share a place are not copies of each other.
        if 0 not in content:
            first = self._firsts.setdefault((name, placed.offset, placed.extent, flat_range), number)
            if first != number:
                self._copies.setdefault(first, [first]).append(number)

    def finish(self) -> Inventory:
        fragments = list(self._fragments)
        for numbers in self._copies.values():
            for member, number in enumerate(numbers):
                fragments[number] = replace(
                    fragments[number], replica=Replica("copies", member, len(numbers))
                )
        return Inventory(fragments, dict(self._payloads), self.extras)


# A model of many experts has 50,000 fragments and few shapes, so they share these objects.
@lru_cache(maxsize=4096)
def _placement(
    stored: Shape, content: Shape, before: Shape | None, shape: Shape, offset: Shape | None, extent: Shape
) -> _Placement | None:
    """None if the shapes do not fit each other."""
    offset = (0,) * len(shape) if offset is None else offset
    before = (0,) * len(stored) if before is None else before
    after = tuple(size - a - b for size, a, b in zip(stored, before, content, strict=False))
    ranks_agree = len(stored) == len(before) == len(content) and len(shape) == len(offset) == len(extent)
    if not ranks_agree or min(after, default=0) < 0:
        return None
    padding = DeclaredPadding(before, after, "producer_declared" if any(before + after) else "none")
    cut = tuple(axis for axis, length in enumerate(extent) if length != shape[axis])
    return _Placement(shape, offset, extent, padding, cut)


@lru_cache(maxsize=4096)
def _coordinates(rank: int) -> tuple[tuple[str, int], ...]:
    return (("rank", rank),)
