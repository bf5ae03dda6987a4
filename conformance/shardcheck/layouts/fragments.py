"""Typed fragments and targets. docs/reference/specification.md describes each field."""

from dataclasses import dataclass
from operator import add
from typing import Annotated, Any, Literal, TypeVar

import msgspec

from shardcheck.contract import limits
from shardcheck.contract.errors import Refusal
from shardcheck.layouts.companion_rules import CompanionRule
from shardcheck.tensors.boxes import Box, Shape
from shardcheck.tensors.dtypes import DType

T = TypeVar("T")
Size = Annotated[int, msgspec.Meta(ge=0, le=2**63 - 1)]
Name = Annotated[str, msgspec.Meta(min_length=1)]
Digest = Annotated[str, msgspec.Meta(pattern=r"\Asha256:[0-9a-f]{64}\Z")]


@dataclass(frozen=True, slots=True)
class FileEntry:
    name: str
    size: Size
    sha256: Digest


@dataclass(frozen=True, slots=True)
class Padding:
    before: tuple[Size, ...]
    after: tuple[Size, ...]


@dataclass(frozen=True, slots=True)
class DeclaredPadding(Padding):
    semantic: Literal["none", "producer_declared", "model_mapping_declared"]


@dataclass(frozen=True, slots=True)
class Replica:
    group_id: str | None
    member_index: Size
    member_count: Annotated[int, msgspec.Meta(ge=1, le=2**63 - 1)]


@dataclass(frozen=True, slots=True, kw_only=True)
class Part:
    """What a fragment and a target have in common: a padded piece of a logical tensor."""

    logical_tensor_id: Name
    payload_key: Name
    dtype: DType
    global_shape: tuple[Size, ...]
    element_offset: tuple[Size, ...]
    element_extent: tuple[Size, ...]
    padding: Padding
    flat_range: tuple[Size, Size] | None = None

    def __post_init__(self) -> None:
        rank = len(self.global_shape)
        if rank > limits.MAX_RANK:
            message = f"{self.logical_tensor_id!r} has rank {rank}; the limit is {limits.MAX_RANK}"
            raise Refusal(message, "limit_exceeded")
        if not len(self.element_offset) == len(self.element_extent) == rank:
            raise ValueError("global_shape, element_offset and element_extent differ in length")
        axes = 1 if self.flat_range else rank
        if not len(self.padding.before) == len(self.padding.after) == axes:
            raise ValueError(f"padding.before and padding.after must have length {axes}")
        if self.flat_range and self.flat_range[0] > self.flat_range[1]:
            raise ValueError("flat_range stops before it starts")

    @property
    def box(self) -> Box:
        """Its place in the logical tensor."""
        return Box(self.element_offset, self.element_extent)

    @property
    def content(self) -> Box:
        """The place of its elements in the stored tensor: everything but the padding."""
        if self.flat_range:
            return Box(self.padding.before, (self.flat_range[1] - self.flat_range[0],))
        return Box(self.padding.before, self.element_extent)

    @property
    def padded_shape(self) -> Shape:
        extent = self.content.extent if self.flat_range else self.element_extent
        before, after = self.padding.before, self.padding.after
        return (
            tuple(map(add, map(add, before, extent), after)) if any(before) or any(after) else tuple(extent)
        )


@dataclass(frozen=True, slots=True, kw_only=True)
class Target(Part):
    """A piece that is wanted."""

    rank: Size


@dataclass(frozen=True, slots=True, kw_only=True)
class Fragment(Part):
    """A piece that is stored."""

    fragment_id: Name
    fqn: str
    component_id: str
    role: Literal["parameter", "persistent_buffer", "optimizer_state"]
    padding: DeclaredPadding
    local_shape: tuple[Size, ...]
    payload_file: str
    fragment_digest: Digest | None
    replica: Replica
    tie_group_id: str | None
    shared_storage_id: str | None
    partition_axes: tuple[Size, ...]
    topology_coordinates: tuple[tuple[str, Size], ...]
    shard_file_id: str
    shard_digest_ref: str
    evidence_refs: tuple[str, ...]

    def __post_init__(self) -> None:
        Part.__post_init__(self)
        if len(self.local_shape) != len(self.padding.before):
            raise ValueError(f"local_shape must have length {len(self.padding.before)}")
        if self.padding.semantic == "none" and (any(self.padding.before) or any(self.padding.after)):
            raise ValueError("padding has a width, but its semantic is 'none'")
        if self.replica.group_id is None and (self.replica.member_index, self.replica.member_count) != (0, 1):
            raise ValueError("a replica without a group_id must be member 0 of 1")

    @property
    def rank(self) -> int:
        """The rank that stored it; 0 if its coordinates name none."""
        return dict(self.topology_coordinates).get("rank", 0)


@dataclass(frozen=True, slots=True, kw_only=True)
class Manifest:
    """A stored checkpoint."""

    files: tuple[FileEntry, ...]
    fragments: tuple[Fragment, ...]


@dataclass(frozen=True, slots=True, kw_only=True)
class ReshardDocument(Manifest):
    operation: str
    statements: tuple[str, ...]
    targets: tuple[Target, ...]
    reverse: bool = False
    companions: tuple[CompanionRule, ...] = ()


def parse(document: Any, kind: type[T]) -> T:
    """A request or manifest as a frozen dataclass. Raises `Refusal`.

    msgspec stands in for the JSON Schemas here, which are too slow for a real manifest.
    Tests hold the two to the same verdicts.
    """
    if isinstance(document, dict):
        version, fragments = document.get("version", 1), document.get("fragments")
        if type(version) is not int:
            raise Refusal(f"version must be an integer, not {version!r}", "invalid_document")
        if version != 1:
            raise Refusal(f"version {version} is not supported; only 1 is", "unsupported_version")
        if isinstance(fragments, list) and len(fragments) > limits.MAX_FRAGMENTS:
            raise Refusal(f"more than {limits.MAX_FRAGMENTS} fragments", "limit_exceeded")
    try:
        return msgspec.convert(document, kind)
    except msgspec.ValidationError as error:
        raise Refusal(str(error), "invalid_document") from error
