"""A scene is a case of fragments and targets with its answer. A piece is one of its wrong tensors."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from shardcheck.compare.numbers import bits
from shardcheck.contract.operations import TRAITS
from shardcheck.corpus.case import Case
from shardcheck.corpus.sources import stored_fragments, stored_tensors
from shardcheck.judge.diagnosis.evidence import Evidence
from shardcheck.layouts.fragments import Fragment, Target, parse
from shardcheck.layouts.positions import padded_positions, positions
from shardcheck.tensors import tensorfile
from shardcheck.tensors.dtypes import Array


def locate(values: Array, among: Array) -> Array:
    """The C-order position of each value, or -1 unless it occurs exactly once."""
    distinct, first, counts = np.unique(bits(among), return_index=True, return_counts=True)
    if not distinct.size:
        return np.full(values.shape, -1)
    slots = np.searchsorted(distinct, bits(values)).clip(max=distinct.size - 1)
    return np.where((distinct[slots] == bits(values)) & (counts[slots] == 1), first[slots], -1)


@dataclass(frozen=True)
class Scene:
    """One case and one answer to it."""

    case: Case
    answer: Mapping[str, Array]

    @property
    def only_moves(self) -> bool:
        return TRAITS[self.case.operation].only_moves

    @cached_property
    def has_casts(self) -> bool:
        return "cast" in self.case.features or "output_dtype" in self.case.request

    @cached_property
    def has_statements(self) -> bool:
        return "statements" in self.case.features

    @cached_property
    def fragments(self) -> list[tuple[Fragment, Array]]:
        return stored_fragments(self.case)

    @cached_property
    def targets(self) -> dict[str, Target]:
        return {t.payload_key: t for t in parse(self.case.request.get("targets", []), list[Target])}

    @cached_property
    def sources(self) -> dict[str, Array]:
        """The whole tensors that went in."""
        if self.fragments:
            return stored_tensors(self.case)
        files = {
            n: tensorfile.decode(data) for n, data in self.case.inputs.items() if n.endswith(".safetensors")
        }
        return {f"{key} of {name}": tensor for name, file in files.items() for key, tensor in file.items()}


class Piece(Evidence):
    def __init__(self, scene: Scene, name: str) -> None:
        super().__init__(name, scene.case.tensors[name], scene.answer[name])
        self.scene = scene

    def padding(self) -> Array:
        return self.places < 0

    def stored(self) -> Iterable[Array]:
        return self.scene.sources.values()

    def shards(self) -> Iterable[tuple[str, Array]]:
        return (
            (f"fragment {fragment.fragment_id} ({fragment.payload_file})", payload[fragment.content.selector])
            for fragment, payload in self.scene.fragments
            if fragment in self.fragments
        )

    def base(self) -> Array | None:
        whole = self.scene.sources.get(self.target.logical_tensor_id) if self.target else None
        if whole is None or not self.target or whole.shape != self.target.global_shape:
            return None
        return np.where(self.padding(), 0, whole.astype(np.float64).ravel()[self.places])

    @property
    def target(self) -> Target | None:
        return self.scene.targets.get(self.name)

    @cached_property
    def fragments(self) -> list[Fragment]:
        """Those that hold this very tensor, one for each set of replicas. Statements leave none."""
        if not self.target or self.scene.has_statements:
            return []
        siblings = (
            f for f, _ in self.scene.fragments if f.logical_tensor_id == self.target.logical_tensor_id
        )
        return [f for f in siblings if f.replica.member_index == 0 and f.content.size]

    @cached_property
    def holders(self) -> Array:
        """For each element of the logical tensor, in C order, its index in `fragments`."""
        owners = np.full(math.prod(self.target.global_shape if self.target else ()), -1)
        for index, fragment in enumerate(self.fragments):
            owners[positions(fragment)] = index
        return owners

    @cached_property
    def places(self) -> Array:
        """For each element, its position in the logical tensor; -1 in the padding."""
        if not self.target:
            return np.arange(self.expected.size).reshape(self.expected.shape)
        return padded_positions(self.target)
