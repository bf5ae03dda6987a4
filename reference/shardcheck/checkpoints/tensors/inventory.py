"""What a reader finds: fragments, the bytes that hold each, and whatever is not a tensor."""

import math
import re
from collections import Counter
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from shardcheck.checkpoints.storage.files import Blob, SourceFile
from shardcheck.contract.boxes import Shape
from shardcheck.contract.dtypes import itemsize
from shardcheck.contract.errors import Refusal
from shardcheck.contract.files import naming, sizes
from shardcheck.contract.fragments import DeclaredPadding, Fragment, Replica
from shardcheck.contract.tensorfile import check_dtype
from shardcheck.reference.geometry import strides_of

_SURROGATE = re.compile("[\ud800-\udfff]")
_NOT_RECORDED: dict[str, Any] = dict.fromkeys(("fragment_digest", "tie_group_id", "shared_storage_id"))
_NOT_RECORDED |= {"shard_digest_ref": "", "evidence_refs": ()}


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


class Builder:
    """Makes fragments for formats that have none. Equal boxes of a tensor are replicas, and must agree."""

    def __init__(self) -> None:
        # Each with its fragment, which still lacks an id and a replica, and its place in its tensor.
        self._held: list[tuple[Payload, partial[Fragment], tuple[object, ...]]] = []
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
        offset = (0,) * len(shape) if offset is None else sizes(offset)
        before = (0,) * len(payload.shape) if before is None else sizes(before)
        content = (flat_range[1] - flat_range[0],) if flat_range else extent
        where = f"{payload.file.path}: {name!r}"
        if not isinstance(name, str) or not name or _SURROGATE.search(name):
            raise Refusal(f"{where} is not a tensor's name", "invalid_document")
        check_dtype(payload.dtype, where)
        after = tuple(size - a - b for size, a, b in zip(payload.shape, before, content, strict=False))
        ranks_agree = len(payload.shape) == len(before) == len(content)
        if not ranks_agree or not len(shape) == len(offset) == len(extent) or min(after, default=0) < 0:
            stored = f"is stored with shape {list(payload.shape)}"
            raise Refusal(f"{where} {stored}, which is no part of {list(shape)}", "shape_mismatch")
        fragment = partial(
            Fragment,
            logical_tensor_id=name,
            fqn=name,
            dtype=dtype or payload.dtype,  # type: ignore[arg-type]
            global_shape=shape,
            local_shape=payload.shape,
            element_offset=offset,
            element_extent=extent,
            flat_range=flat_range,
            padding=DeclaredPadding(before, after, "producer_declared" if any(before + after) else "none"),
            role=role,  # type: ignore[arg-type]
            component_id=component,
            payload_file=payload.file.path.name,
            payload_key=name,
            partition_axes=tuple(axis for axis, length in enumerate(extent) if length != shape[axis]),
            topology_coordinates=(("rank", rank),),
            shard_file_id=payload.file.path.name,
            **_NOT_RECORDED,
        )
        # Empty pieces that share a place are not copies of each other.
        unique = len(self._held) if 0 in content else None
        self._held.append((payload, fragment, (name, offset, extent, flat_range, unique)))

    def finish(self) -> Inventory:
        counts = Counter(place for _, _, place in self._held)
        members: Counter[object] = Counter()
        ids: Counter[str] = Counter()
        inventory = Inventory([], {}, self.extras)
        for payload, fragment, place in self._held:
            replica = Replica("copies" if counts[place] > 1 else None, members[place], counts[place])
            members[place] += 1
            stem = f"{place[0]}@{payload.file.path.name}"
            ids[stem] += 1
            fragment_id = stem if ids[stem] == 1 else f"{stem}#{ids[stem]}"
            with naming(payload.file.path):
                inventory.fragments.append(fragment(fragment_id=fragment_id, replica=replica))
            inventory.payloads[fragment_id] = payload
        return inventory
