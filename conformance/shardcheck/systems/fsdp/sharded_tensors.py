"""A pickled ShardedTensor, which FSDP1 gives, read without torch."""

from dataclasses import dataclass
from typing import Any

from shardcheck.checkpoints.files.pickles import dtype_name
from shardcheck.checkpoints.files.state_dicts import ShardOfTensor
from shardcheck.checkpoints.tensors.inventory import Payload
from shardcheck.contract.errors import Refusal
from shardcheck.contract.files import sizes
from shardcheck.tensors.boxes import Box, Shape


@dataclass(frozen=True)
class SavedShardedTensor(ShardOfTensor):
    dtype: str
    shape: Shape
    local: tuple[tuple[Box, Payload], ...]
    # The rank that saved it, and how many there were.
    writer: int
    world_size: int
    # How many of them shared it out. Under hybrid sharding, each such group has a copy.
    group_size: int

    def pieces(self, where: str) -> list[tuple[Shape, Payload]]:
        """What this rank holds, each with its offset."""
        for box, payload in self.local:
            if box.size and (payload.dtype, payload.shape) != (self.dtype, box.extent):
                stored, shard = f"{payload.dtype} {list(payload.shape)}", f"{self.dtype} {list(box.extent)}"
                raise Refusal(f"{where} is stored as {stored}, but its shard is {shard}", "shape_mismatch")
        return [(box.offset, payload) for box, payload in self.local if box.size]

    def describe(self) -> str:
        """The same on every rank."""
        return f"{self.dtype} {list(self.shape)} in shards on {self.group_size} of {self.world_size} ranks"


def read_sharded_tensor(state: Any) -> SavedShardedTensor:
    shards, metadata, group = state[0], state[1].fields, state[2].fields
    local = []
    for shard in shards:
        place, payload = shard.fields["metadata"].fields, shard.fields["tensor"]
        if not isinstance(payload, Payload):
            raise ValueError("a ShardedTensor holds something other than a plain tensor")
        local.append((Box(sizes(place["shard_offsets"]), sizes(place["shard_sizes"])), payload))
    ranks = sizes(group[key] for key in ("global_rank", "global_world_size", "local_world_size"))
    dtype = dtype_name(metadata["tensor_properties"].state[0])
    return SavedShardedTensor(dtype, sizes(metadata["size"]), tuple(local), *ranks)
