"""A right implementation of `reshard` without statements: join each tensor, then cut the targets from it."""

from collections.abc import Mapping, Sequence

import numpy as np

from shardcheck.contract.errors import Unsupported
from shardcheck.kit.request import Request
from shardcheck.layouts.fragments import Fragment, Part, ReshardDocument, Target
from shardcheck.layouts.grouping import grouped
from shardcheck.layouts.positions import positions
from shardcheck.mutants.bugs.plain_checks import PlainChecks, Shard, Shards, require
from shardcheck.tensors.dtypes import Array


class PlainReshard(PlainChecks):
    """Checking is kept apart from moving, so that a bug in moving gives wrong values and not a refusal."""

    document: ReshardDocument

    def reshard(self, request: Request) -> dict[str, Array]:
        if request.document.get("statements"):
            raise Unsupported("statements")
        document = self.document = self.parse(request.document)
        self.check_ids(document)
        shards = self.load(self.fragments(), self.read_files(request.root, document))
        tensors = grouped(shards, lambda shard: shard.record.logical_tensor_id)
        for tensor in tensors:
            self.check_tensor(tensor)
        self.check_ties(tensors)
        stored = {tensor[0].record.logical_tensor_id: tensor for tensor in tensors}
        targets = self.targets(stored)
        for target in targets:
            require(target.logical_tensor_id in stored, "missing_tensor")
            self.check_target(target, stored[target.logical_tensor_id][0].record)
        return {target.payload_key: self.answer(target, self.source(target, stored)) for target in targets}

    def fragments(self) -> Sequence[Fragment]:
        return self.document.fragments

    def targets(self, stored: Mapping[str, Shards]) -> Sequence[Target]:
        return self.document.targets

    def source(self, target: Target, stored: Mapping[str, Shards]) -> Shards:
        return stored[target.logical_tensor_id]

    def answer(self, target: Target, shards: Shards) -> Array:
        return self.pad(self.cut(self.assemble(self.distinct(shards)), target), target)

    def distinct(self, shards: Shards) -> Shards:
        return [group[0] for group in grouped(shards, self.replica_key)]

    def assemble(self, shards: Shards) -> Array:
        whole = np.zeros(shards[0].record.global_shape, shards[0].payload.dtype)
        for shard in shards:
            self.write(whole, self.places(shard.record), self.unpad(shard))
        return whole

    def places(self, part: Part) -> Array:
        return positions(part)

    def unpad(self, shard: Shard) -> Array:
        return shard.content

    def write(self, whole: Array, places: Array, values: Array) -> None:
        whole.put(places, values, mode="clip")

    def cut(self, whole: Array, target: Target) -> Array:
        places = self.places(target)
        piece = np.zeros(target.content.extent, whole.dtype)
        piece.put(np.arange(places.size), whole.take(places, mode="clip"), mode="clip")
        return piece

    def pad(self, piece: Array, target: Target) -> Array:
        padded = np.zeros(target.padded_shape, piece.dtype)
        padded[target.content.selector] = piece
        return padded
