"""Mistakes of converters that carry an optimizer's state."""

import re

import torch

from shardcheck.forms.conversion import by_rank
from shardcheck.mutants.bugs.model_base import ModelConverter, Tensors, changed, swapped
from shardcheck.mutants.seeding import bug
from shardcheck.reference.models.converting import assemble
from shardcheck.tensors.views import names_in


class Resumer(ModelConverter):
    reads = writes = "zero3:optimizer=adam"


@bug("model-optimizer", "moments_swapped")
class SwapsTheMoments(Resumer):
    """Unpacks each parameter's state in the wrong order."""

    reads = writes = "dcp:optimizer=adam"

    def target(self, held: Tensors, rank: int) -> Tensors:
        firsts = [name for name in held if name.endswith(".exp_avg")]
        return held | {n: held[f"{n}_sq"] for n in firsts} | {f"{n}_sq": held[n] for n in firsts}


@bug("model-optimizer", "moments_swapped")
class FindsMomentsByPrefix(Resumer):
    """Takes the first key that starts with `exp_avg` for both moments."""

    def target(self, held: Tensors, rank: int) -> Tensors:
        return {name: held[name.removesuffix("_sq")] for name in held}


@bug("model-optimizer", "state_left_behind")
class DoesNotRegroupMoments(Resumer):
    """Fuses q, k and v by query groups, as Megatron wants them, but only joins their moments."""

    reads, writes = "dcp:optimizer=adam", "megatron-dist:optimizer=adam"

    def target(self, held: Tensors, rank: int) -> Tensors:
        target, assembly = self.conversion.target, assemble(self.conversion, by_rank(self.held))
        tp = target.form.settings["tp"]
        for name, view in target.holding.ranks[rank].items():
            if ".linear_qkv.weight.exp_avg" in name:
                held[name] = torch.cat([*map(assembly.whole, dict.fromkeys(names_in(view)))]).chunk(tp)[
                    rank % tp
                ]
        return held


@bug("model-optimizer", "state_left_behind")
class PairsStateWithWeightsByPosition(Resumer):
    """Pairs moments with weights by their place in a group, where the two sides list them differently."""

    def target(self, held: Tensors, rank: int) -> Tensors:
        return held | swapped({n: t for n, t in held.items() if ".exp_avg" in n}, "k_proj", "v_proj")


@bug("model-optimizer", "dtype_changed")
class RebuildsMastersFromWeights(Resumer):
    """Widens the 16-bit weights in place of carrying their masters."""

    def target(self, held: Tensors, rank: int) -> Tensors:
        return held | {name: held[name.removesuffix(".master")].float() for name in held if ".master" in name}


@bug("model-optimizer", "step_lost")
class StartsTheStepAfresh(Resumer):
    """Carries the moments but not the step, so that Adam corrects their bias a second time."""

    def target(self, held: Tensors, rank: int) -> Tensors:
        return changed(held, "^step$", torch.zeros_like)


@bug("model-optimizer", "unwritten")
class LoadsOnlyWhatIsTrained(Resumer):
    """Goes by the optimizer's groups, and leaves frozen parameters as they were made."""

    def target(self, held: Tensors, rank: int) -> Tensors:
        frozen = [
            re.escape(name) for name, tensor in self.conversion.target.model.tensors.items() if tensor.frozen
        ]
        return changed(held, "|".join(frozen), torch.zeros_like) if frozen else held


@bug("model-optimizer")
class BelievesTheFirstRanksStep(Resumer):
    """Joins the ranks' moments without looking at which step each is from."""

    def source(self, ranks: list[Tensors]) -> list[Tensors]:
        return [held | {"step": ranks[0]["step"]} for held in ranks]
