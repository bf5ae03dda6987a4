"""A request's stored checkpoint, ready to be put into a library's format without losing its defect.

A wrapper never learns which defect a case has, and writing the input afresh would mend most of them.
So `read_source` looks for the defect itself, and lets a case through only if the library will meet it.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, get_args

import numpy as np

from shardcheck.contract import limits
from shardcheck.contract.errors import InputError, Refusal, Unsupported
from shardcheck.contract.operations import RawRequest
from shardcheck.kit import flaws
from shardcheck.kit.damage import Damage
from shardcheck.kit.flaws import Flaw, Sight
from shardcheck.kit.payloads import Payloads, blank, read_payloads
from shardcheck.layouts.fragments import Fragment, Part, ReshardDocument, parse
from shardcheck.layouts.grouping import grouped
from shardcheck.layouts.meshes import Held, MeshLayout, joining_dim
from shardcheck.layouts.placement import Piece, pieces_of
from shardcheck.layouts.records import fragments_of
from shardcheck.tensors.arrays import to_torch
from shardcheck.tensors.boxes import TensorInfo
from shardcheck.tensors.dtypes import Array

if TYPE_CHECKING:
    import torch

_MALFORMED = "the request is malformed, and the library is not given it"


@dataclass(frozen=True, slots=True, kw_only=True)
class _Document(ReshardDocument):
    source_layout: MeshLayout | None = None
    target_layout: MeshLayout | None = None
    output_dtype: str | None = None
    source_held: dict[str, Held] = field(default_factory=dict)


@dataclass(frozen=True)
class Source:
    # In the order of their ranks and boxes. A lost payload reads as zeros until `spoil` destroys it again.
    fragments: tuple[Fragment, ...]
    world_size: int
    damage: tuple[Damage, ...]
    _stored: Mapping[str, Array]
    _layout: MeshLayout | None
    _held: Mapping[str, Held]

    @cached_property
    def tensors(self) -> dict[str, TensorInfo]:
        """Each logical tensor's shape and dtype."""
        return _infos(self.fragments)

    @cached_property
    def layout(self) -> MeshLayout:
        """The source layout, provided that every rank holds exactly what its rules say."""
        if self._layout is None:
            raise Unsupported("the source has no mesh layout")
        ruled = {(p.rank, p.tensor, p.box, p.flat_range) for p in _pieces(self._layout, self.tensors)}
        if ruled != {(f.rank, f.logical_tensor_id, f.box, f.flat_range) for f in self.fragments}:
            raise Unsupported("the ranks do not hold what the source layout says")
        return self._layout

    def of_rank(self, rank: int) -> list[Fragment]:
        return [fragment for fragment in self.fragments if fragment.rank == rank]

    def array(self, fragment: Fragment, padding: bool = False) -> Array:
        """A fragment's elements as a fresh NumPy array, or with `padding` its whole payload."""
        stored = self._stored.get(fragment.fragment_id)
        stored = blank(fragment) if stored is None else stored
        return (stored if padding else stored[fragment.content.selector]).copy()

    def tensor(self, fragment: Fragment, padding: bool = False) -> "torch.Tensor":
        return to_torch(self.array(fragment, padding))

    def state_dict(self, rank: int, padding: bool = False) -> dict[str, "torch.Tensor"]:
        """One rank's tensors by their local names, in the layout's order.

        Sections of a fused tensor are joined. With `padding`, a flat buffer is one entry under its own name.
        """
        if not 0 <= rank < self.world_size:
            raise ValueError(f"there is no rank {rank}: the source has {self.world_size}")
        layout, state = self._layout, {}
        buffers = {name: b.name for b in layout.flat_buffers for name in b.tensors} if layout else {}
        order = {name: index for index, name in enumerate(layout.placements)} if layout else {}
        held = sorted(self.of_rank(rank), key=lambda f: order.get(f.logical_tensor_id, len(order)))
        for pieces in grouped(held, lambda f: f.logical_tensor_id):
            name = pieces[0].logical_tensor_id
            if padding and name in buffers:
                state[buffers[name]] = self.tensor(pieces[0], padding)
            else:
                state[self.local_name(name)] = to_torch(self._joined(pieces, padding))
        return state

    def local_name(self, name: str) -> str:
        """What its ranks call a logical tensor: the same, unless the layout gives local names."""
        return self._held.get(name, Held()).name or name

    def spoil(self, files: Mapping[int, Path]) -> None:
        """Do the input's damage to the library's own files, given by rank. Call it after every save."""
        for damage in self.damage:
            damage.apply(files)

    def _joined(self, pieces: Sequence[Fragment], padding: bool) -> Array:
        if len(pieces) == 1:
            return self.array(pieces[0], padding)
        dim = joining_dim(pieces, self._layout, self._held)
        if dim is None:
            raise Unsupported("a rank holds several pieces of a tensor, and a state dict has room for one")
        return np.concatenate([self.array(piece, padding) for piece in pieces], dim)


def read_source(request: RawRequest, sees: Collection[Sight] = ()) -> Source:
    """Raises `Unsupported` if the request has a defect that a library which `sees` this much would not meet.

    files: the wrapper calls `spoil` on the library's files. A rank that is absent counts as a missing file.
    file_list: the library's format lists its files, so a stray one can be told from the rest.
    boxes: it is given each piece's box, global shape and dtype. A rank that is absent counts as a gap.
    replicas: it is given every copy of a replicated piece.
    targets: it is given each target's name, box, global shape and dtype.
    """
    if unknown := sorted({*sees} - {*get_args(Sight)}):
        raise ValueError(f"sees: {unknown[0]!r} is not one of {', '.join(get_args(Sight))}")
    document = _document(request)
    layout = document.source_layout
    world_size = max([layout.world_size if layout else 1, *(f.rank + 1 for f in document.fragments)])
    if world_size > limits.MAX_WORLD_SIZE:
        raise Unsupported("the source has too many ranks")
    payloads = read_payloads(request.root, document)
    found = _flaws(document, payloads)
    fragments, damage = document.fragments, payloads.damage
    if layout and "boxes" not in sees and (stand_ins := _absent_ranks(document, layout, found)):
        fragments += tuple(stand_ins)
        damage += [Damage("missing", rank) for rank in sorted({f.rank for f in stand_ins})]
        found.insert(0, flaws.DAMAGED_FILE)
    # One defect may show in several ways, and one way that the library can see is enough.
    if found and not any(flaw.needs in sees for flaw in found):
        raise Unsupported(found[0].reason)
    if damage and "files" not in sees:
        raise Unsupported(flaws.DAMAGED_FILE.reason)
    in_order = sorted(fragments, key=lambda f: (f.rank, f.logical_tensor_id, f.box, f.flat_range or ()))
    return Source(tuple(in_order), world_size, tuple(damage), payloads.stored, layout, document.source_held)


def _document(request: RawRequest) -> _Document:
    try:
        document = parse(request.document, _Document)
    except Refusal as refusal:
        raise Unsupported(_MALFORMED) from refusal
    names: list[list[Any]] = [
        [entry.name for entry in document.files],
        [fragment.fragment_id for fragment in document.fragments],
        [target.payload_key for target in document.targets],
    ]
    if any(len(set(listed)) < len(listed) for listed in names):
        raise Unsupported(_MALFORMED)
    if any(fragment.local_shape != fragment.padded_shape for fragment in document.fragments):
        raise Unsupported("a record contradicts itself, and the library is given only part of it")
    return document


def _flaws(document: _Document, payloads: Payloads) -> list[Flaw]:
    mapped = document.statements or document.output_dtype
    fragments = document.fragments
    contents = {
        f.fragment_id: payloads.stored[f.fragment_id][f.content.selector]
        for f in fragments
        if f.fragment_id in payloads.stored
    }
    found = [
        *(flaws.STRAY_FILE if damage.kind == "stray" else flaws.DAMAGED_FILE for damage in payloads.damage),
        *flaws.box_flaws(fragments),
        *flaws.replica_flaws(fragments, contents),
        *flaws.target_flaws(document.targets, None if mapped else fragments),
    ]
    return found or list(flaws.tie_flaws(fragments, contents))


def _absent_ranks(document: _Document, layout: MeshLayout, found: Sequence[Flaw]) -> list[Fragment]:
    """The fragments of ranks that have none, if their absence is what is wrong with the request."""
    present = {fragment.rank for fragment in document.fragments}
    tensors = _infos(document.fragments)
    gone = [name for name in layout.placements if name not in tensors]
    wanted = {} if document.statements else _infos(document.targets)
    missed = any(name in wanted or document.statements for name in gone)
    if len(present) == layout.world_size or not (missed or {flaws.GAP, flaws.REPLICA_COUNT} & {*found}):
        return []
    tensors |= {name: _guess(name, layout, tensors, wanted.get(name)) for name in gone}
    roles = {fragment.logical_tensor_id: fragment.role for fragment in document.fragments}
    stand_ins = [
        replace(f, fragment_id=f"\0{f.fragment_id}", role=roles.get(f.logical_tensor_id, f.role))
        for f in fragments_of(_pieces(layout, tensors), tensors)
        if f.rank not in present
    ]
    return [] if any(flaws.box_flaws([*document.fragments, *stand_ins])) else stand_ins


def _guess(
    name: str, layout: MeshLayout, stored: Mapping[str, TensorInfo], wanted: TensorInfo | None
) -> TensorInfo:
    """For a tensor that is gone altogether. A poor guess does no harm, as its file goes too."""
    placement = layout.placements[name]
    axes = 1 + max((dim for _, dim in placement.cuts), default=0)
    shape, dtype = wanted or ((sum(placement.sections) or 1,) * axes, "float32")
    # A target may have been cast, but the tensors of one flat buffer are stored in one dtype.
    mates = (mate for buffer in layout.flat_buffers if name in buffer.tensors for mate in buffer.tensors)
    return TensorInfo(shape, next((stored[mate].dtype for mate in mates if mate in stored), dtype))


def _pieces(layout: MeshLayout, tensors: Mapping[str, TensorInfo]) -> list[Piece]:
    try:
        return pieces_of(layout, tensors)
    except (InputError, LookupError) as error:
        raise Unsupported("the layout does not fit the tensors") from error


def _infos(parts: Sequence[Part]) -> dict[str, TensorInfo]:
    return {part.logical_tensor_id: TensorInfo(part.global_shape, part.dtype) for part in parts}
