"""The answer to `convert_model`."""

from collections.abc import Callable, Mapping
from typing import Any

import torch

from shardcheck.contract.errors import Refusal
from shardcheck.contract.operations import RawRequest
from shardcheck.forms.conversion import RANKS_FILE, Conversion, by_rank, conversion_of
from shardcheck.forms.optimizer import STEP
from shardcheck.models.model import Model
from shardcheck.reference.models import dequantising, merging, quantising
from shardcheck.reference.models.assembly import Assembly
from shardcheck.tensors import tensorfile
from shardcheck.tensors.arrays import to_torch

# For a target that lacks one of the source's extras: the weights that then stand in for the stored ones.
# Each takes the dressed model, the setting's value and the source's tensors.
SETTLERS: dict[str, Callable[[Model, str, Assembly], Mapping[str, torch.Tensor]]] = {
    "quant": dequantising.settle,
    "adapter": merging.settle,
    "optimizer": lambda model, choice, assembly: {},
}


def convert_model(request: RawRequest) -> list[dict[str, torch.Tensor]]:
    """What each rank of the target holds."""
    conversion = conversion_of(request.document)
    return distribute(conversion, assemble(conversion, read_ranks(request)))


def read_ranks(request: RawRequest) -> dict[str, torch.Tensor]:
    if missing := request.document["missing_ranks"]:
        raise Refusal(f"rank {missing[0]} of the source is missing", "missing_file")
    if request.document.get("unfinished"):
        raise Refusal("the save was interrupted", "missing_file")
    stored = tensorfile.decode((request.root / RANKS_FILE).read_bytes())
    return {name: to_torch(array) for name, array in stored.items()}


def assemble(conversion: Conversion, held: Mapping[str, Any]) -> Assembly:
    """`held` has every rank's tensors, named as by `by_rank`."""
    source, assembly = conversion.source, Assembly()
    present = {name: view for name, view in by_rank(source.holding.ranks).items() if name in held}
    if len(steps := {int(held[name]) for name, view in present.items() if view is STEP}) > 1:
        raise Refusal(f"the ranks' optimizers are at different steps: {sorted(steps)}", "replica_mismatch")
    for name, view in present.items():
        assembly.add(name, view, held[name])
    for extra, choice in reversed(source.form.extras.items()):
        if extra not in conversion.target.form.extras:
            assembly.replace(SETTLERS[extra](source.model, choice, assembly))
    return assembly


def distribute(conversion: Conversion, assembly: Assembly) -> list[dict[str, torch.Tensor]]:
    if conversion.quantises:
        assembly.replace(quantising.quantise(conversion.target.model, assembly))
    ranks = conversion.target.holding.ranks
    return [{name: assembly.make(view) for name, view in held.items()} for held in ranks]
