"""What a Megatron run chooses, and where that puts each rank."""

import math
from dataclasses import dataclass
from typing import NamedTuple


class Place(NamedTuple):
    """Dense tensors and experts lie on two meshes over the same ranks."""

    pp: int
    tp: int
    dp: int
    etp: int
    ep: int
    edp: int


@dataclass(frozen=True)
class Run:
    # The layers of each chunk: the first virtual stage of every rank, then the second, and so on.
    chunks: tuple[int, ...]
    padded_vocab: int
    tp: int = 1
    pp: int = 1
    ep: int = 1
    etp: int = 1
    # TransformerEngine's spec, or else the local one.
    te: bool = True
    # TransformerEngine's spec too cut MLA's down projections, up to megatron-core 0.13.
    cuts_down_projections: bool = False
    # `linear_fc1.weight3`, or else `local_experts.3.linear_fc1.weight`.
    grouped_experts: bool = True
    # torch_dist has one key for a tensor of all layers. Only layers that are all alike allow that.
    stacked_layers: bool = True
    mtp_chunk: int = -1
    # Later releases call it `mtp_model_layer`, though not in torch_dist.
    mtp_module: str = "transformer_layer"
    # A `HybridModel`. Its chunks count an attention and an MLP as two layers.
    is_hybrid: bool = False

    @property
    def vpp(self) -> int:
        return len(self.chunks) // self.pp

    @property
    def ranks_per_stage(self) -> int:
        """The fewest that hold both meshes. More would only be copies."""
        return math.lcm(self.tp, self.etp * self.ep)

    @property
    def world(self) -> int:
        return self.pp * self.ranks_per_stage

    def place(self, rank: int) -> Place:
        pp, within = divmod(rank, self.ranks_per_stage)
        (dp, tp), (rest, etp) = divmod(within, self.tp), divmod(within, self.etp)
        return Place(pp, tp, dp, etp, rest % self.ep, rest // self.ep)

    def folder(self, rank: int) -> str:
        place = self.place(rank)
        stage, experts = f"_{place.pp:03}" * (self.pp > 1), f"_{place.ep:03}" * (self.ep > 1)
        return f"mp_rank_{place.tp:02}{stage}{experts}"

    def folders(self) -> dict[str, int] | None:
        """The rank that writes each folder.

        None if the folders cannot hold the model: their names lack the expert TP rank, so two would be one.
        """
        places = {rank: self.place(rank) for rank in range(self.world)}
        writers = [rank for rank, place in places.items() if place.dp == 0 or place.edp == 0]
        folders = {self.folder(rank): rank for rank in writers}
        return folders if len(folders) == len(writers) else None
