"""Mistakes of mergers of ZeRO's partitions, where those lie beneath tensor or expert parallelism."""

from shardcheck.mutants.bugs.model_base import ModelConverter, Tensors
from shardcheck.mutants.seeding import bug
from shardcheck.systems.zero.parallel_layout import EXPERT, plan_of


class Merger(ModelConverter):
    reads = "zero3-parallel"


@bug("model-parallel", "shard_only", "wrong_cut")
class MergesOnlyTheFirstTpRanksPartitions(Merger):
    """Joins the files named `mp_rank_00`, and takes that rank's slices for the parameters."""

    def target(self, held: Tensors, rank: int) -> Tensors:
        source = self.conversion.source
        cuts = plan_of(source.model, source.form.settings).cuts
        return held | {n: held[n].narrow(cut.axis, 0, cut.ends[1]) for n, cut in cuts.items() if n in held}


@bug("model-parallel", "expert_order")
class MergesOnlyTheFirstEpRanksPartitions(Merger):
    """Finds the experts by name, which every EP rank's have alike, and so keeps the first rank's for all."""

    def source(self, ranks: list[Tensors]) -> list[Tensors]:
        ep = self.conversion.source.form.settings["ep"]
        return [held | _experts(ranks[rank - rank % ep]) for rank, held in enumerate(ranks)]


@bug("model-parallel", "expert_order", "shard_order")
class TakesNeighboursToShareExperts(Merger):
    """Joins the experts' partitions in the order of the ranks, though neighbours have different experts."""

    def source(self, ranks: list[Tensors]) -> list[Tensors]:
        ep = self.conversion.source.form.settings["ep"]
        among = len(ranks) // ep
        return [held | _experts(ranks[rank % ep * among + rank // ep]) for rank, held in enumerate(ranks)]


def _experts(held: Tensors) -> Tensors:
    return {name: tensor for name, tensor in held.items() if EXPERT.fullmatch(name)}
