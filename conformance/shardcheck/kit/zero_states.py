"""The one writer of ZeRO's states: the entries of a rank's two files that hold or describe weights.

None is an instance of a DeepSpeed class. The forms' fixture adds those, and Adam's state.
"""

from collections import OrderedDict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from shardcheck.layouts.zero import partition_size
from shardcheck.tensors.arrays import to_torch
from shardcheck.tensors.dtypes import Array

# By stage.
MASTERS = {2: "single_partition_of_fp32_groups", 3: "fp32_flat_groups"}


def optimizer_file(rank: int, bfloat16: bool, tp_rank: int = 0) -> str:
    return f"{'bf16_' * bfloat16}zero_pp_rank_{rank}_mp_rank_{tp_rank:02}_optim_states.pt"


def model_files(stage: int, world: int, tp_rank: int = 0) -> list[str]:
    """By rank. Under stage 2 only the first has one."""
    stems = [f"zero_pp_rank_{rank}_" for rank in range(world)] if stage == 3 else [""]
    return [f"{stem}mp_rank_{tp_rank:02}_model_states.pt" for stem in stems]


def padded(array: Array, size: int) -> Array:
    return np.concatenate([array, np.zeros(size - len(array), array.dtype)])


@dataclass(frozen=True)
class Engine:
    """What a DeepSpeed engine has when it saves."""

    stage: int
    world: int
    # Its module's whole tensors. Those that the next three do not name are frozen.
    module: Mapping[str, Array]
    groups: Sequence[Sequence[str]]
    buffers: Collection[str]
    # From a tied parameter's other name to the one that it is stored under.
    shared: Mapping[str, str]
    # A frozen parameter's elements, or a trained one's master's. Under stage 3, padding may follow them.
    flat: Callable[[str], Array]
    step: int = 0

    @property
    def tag(self) -> str:
        return f"global_step{self.step}"

    def partitions(self, group: Sequence[str], flat: Callable[[str], Array]) -> Array:
        """A row for each rank, with its padding: the group's flat buffer of what `flat` gives."""
        if self.stage == 2:
            return self._rows(np.concatenate([flat(name).astype(np.float32) for name in group]))
        return np.concatenate([self._rows(flat(name).astype(np.float32)) for name in group], 1)

    def optimizer_state(self, rank: int) -> dict[str, Any]:
        masters = [to_torch(rows[rank]) for rows in self._masters]
        if self.stage == 3:
            return {"zero_stage": 3, "partition_count": self.world, MASTERS[3]: masters}
        totals = [sum(self.module[name].size for name in group) for group in self.groups]
        # DeepSpeed saves a view that stops ahead of the padding.
        kept = [own[: max(total - rank * len(own), 0)] for own, total in zip(masters, totals, strict=True)]
        return {
            "zero_stage": 2,
            "partition_count": [self.world] * len(kept),
            MASTERS[2]: kept,
            "group_paddings": [len(own) - len(part) for own, part in zip(masters, kept, strict=True)],
        }

    def model_state(self, rank: int) -> dict[str, Any]:
        import torch

        shapes = {name: torch.Size(array.shape) for name, array in self.module.items()}
        others = {*self.buffers, *self.shared, *(name for group in self.groups for name in group)}
        frozen = [name for name in self.module if name not in others]
        module = OrderedDict(
            # Under stage 3, a module's parameters are empty stand-ins.
            (name, to_torch(array if self.stage == 2 or name in self.buffers else array.ravel()[:0]))
            for name, array in self.module.items()
        )
        module.update({name: module[stored] for name, stored in self.shared.items()})

        def fragment(name: str) -> Array:
            flat = self.flat(name)
            return flat.reshape(shapes[name]) if self.stage == 2 else self._rows(flat)[rank]

        return {
            "module": module,
            "buffer_names": [*self.buffers],
            "param_shapes": [{name: shapes[name] for name in group} for group in self.groups],
            "frozen_param_shapes": {name: shapes[name] for name in frozen},
            "frozen_param_fragments": {name: to_torch(fragment(name)) for name in frozen},
            "shared_params": {} if rank else {**self.shared},
            "global_steps": self.step,
            "dp_world_size": self.world,
            "mp_world_size": 1,
        }

    @cached_property
    def _masters(self) -> list[Array]:
        return [self.partitions(group, self.flat) for group in self.groups]

    def _rows(self, flat: Array) -> Array:
        size = partition_size(self.stage, len(flat), self.world)
        return padded(flat, size * self.world).reshape(self.world, size)
