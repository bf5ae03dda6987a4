"""Mistakes of loaders that cut and fuse a quantised weight rightly, and not its scales."""

import re

import torch

from shardcheck.forms.form import Form
from shardcheck.mutants.bugs.model_base import ModelConverter, Tensors, changed
from shardcheck.mutants.seeding import bug
from shardcheck.reference.models.converting import assemble, read_ranks
from shardcheck.tensors.views import names_in


class ScaleLoader(ModelConverter):
    """Mishandles the parameters in whose names `match` is found."""

    reads, writes = "hf:quant=fp8-block", "vllm:quant=fp8-block"
    match = "scale_inv$"

    def target(self, held: Tensors, rank: int) -> Tensors:
        return {n: self.instead(n, t, rank) if re.search(self.match, n) else t for n, t in held.items()}

    def instead(self, name: str, right: torch.Tensor, rank: int) -> torch.Tensor:
        return right

    def held_by(self, rank: int, name: str, **sizes: int) -> torch.Tensor:
        """What that rank would hold, if the target had these sizes."""
        target = self.conversion.target
        holding = Form("vllm", {**target.form.given, **sizes}).hold(target.model)
        return assemble(self.conversion, read_ranks(self.request)).make(holding.ranks[rank][name])

    def uncut(self, name: str) -> torch.Tensor:
        return self.held_by(0, name, tp=1, pp=1, ep=1)

    @property
    def tp(self) -> int:
        return int(self.request.target_form.settings["tp"])


@bug("block-quantised", "scales_not_cut")
class KeepsBlockScalesWhole(ScaleLoader):
    """Has no rule for `weight_scale_inv`, and so gives every rank all of it."""

    def instead(self, name: str, right: torch.Tensor, rank: int) -> torch.Tensor:
        return self.uncut(name) if ".experts." not in name else right


@bug("block-quantised", "scales_not_cut")
class KeepsZeroPointsWhole(KeepsBlockScalesWhole):
    """Cuts AWQ's weights and scales, and forgets its zero points."""

    reads, writes, match = "hf:quant=awq", "vllm:quant=awq", "qzeros$"


@bug("block-quantised", "scales_not_cut")
class KeepsGroupsWholeInRowParallel(KeepsBlockScalesWhole):
    """Repeats a row-parallel layer's scales on every rank, which is right only without groups."""

    reads, writes = "hf:quant=pack-quantized", "vllm:quant=pack-quantized"
    match = r"down_proj\.weight_(scale|zero_point)$"


@bug("block-quantised", "scales_not_cut")
class ReadsMxfp4ScalesFromTheStart(ScaleLoader):
    """Leaves out the rank's offset when it cuts the experts' scales."""

    reads, writes, match = "hf:quant=mxfp4", "vllm:quant=mxfp4", "_weight_scale$"

    def instead(self, name: str, right: torch.Tensor, rank: int) -> torch.Tensor:
        is_cut = self.request.target_form.settings["ep"] == 1
        return self.held_by(rank - rank % self.tp, name) if is_cut else right


@bug("block-quantised", "scales_not_fused")
class CutsScalesAfterFusing(ScaleLoader):
    """Fuses the whole scales of gate and up, and then cuts them as one tensor."""

    match = r"gate_up_proj\.weight_scale_inv$"

    def instead(self, name: str, right: torch.Tensor, rank: int) -> torch.Tensor:
        whole = self.uncut(name)
        return right if whole.shape == right.shape else whole.chunk(self.tp)[rank % self.tp]


@bug("block-quantised", "scales_not_fused")
class FusesGptqScalesUpFirst(ScaleLoader):
    """Fuses the weights as gate and then up, and their scales in the other order."""

    reads, writes, match = "hf:quant=gptq", "vllm:quant=gptq", r"(gate_up_proj\.|w13_)scales$"

    def instead(self, name: str, right: torch.Tensor, rank: int) -> torch.Tensor:
        return right.roll(right.shape[-1] // 2, -1)


@bug("block-quantised", "scales_not_fused")
class KeepsTheLastPartsScale(ScaleLoader):
    """Writes each part's one scale over all of a fused module's."""

    reads, writes = "hf:quant=fp8-tensor", "vllm:quant=fp8-tensor"

    def target(self, held: Tensors, rank: int) -> Tensors:
        return changed(held, "weight_scale$", lambda scales: scales[-1].repeat(len(scales)))


@bug("block-quantised", "scales_not_fused")
class LeavesScalesApart(ScaleLoader):
    """Fuses only the names that end in `.weight`, and passes the scales of q, k and v through."""

    def target(self, held: Tensors, rank: int) -> Tensors:
        views = self.conversion.target.holding.ranks[rank]
        for name in [name for name in held if name.endswith("qkv_proj.weight_scale_inv")]:
            del held[name]
            held |= {part: self.held[0][part] for part in names_in(views[name])}
        return held
