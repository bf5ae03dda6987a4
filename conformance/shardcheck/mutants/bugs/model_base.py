"""A right converter of whole models, with a place for a mistake at each step."""

import re
from collections.abc import Callable
from typing import Any, TypeAlias

import torch

from shardcheck.corpus.features.opt_in import EVERYTHING
from shardcheck.forms.conversion import by_rank, conversion_of, of_rank
from shardcheck.kit.models import ModelRequest
from shardcheck.kit.outputs import read_output
from shardcheck.reference.models.converting import assemble, distribute, read_ranks

Tensors: TypeAlias = dict[str, torch.Tensor]


class ModelConverter:
    reads, writes = "hf", "hf"
    features = EVERYTHING

    def convert_model(self, request: ModelRequest) -> Any:
        self.request, self.conversion = request, conversion_of(request.document)
        stored = read_ranks(request)
        self.held = self.source([of_rank(stored, rank) for rank in range(request.source_ranks)])
        assembly = assemble(self.conversion, by_rank(self.held))
        target = self.conversion.target.model
        plain = [name for name in target.tensors if name not in target.stored_as]
        self.tensors = self.model({name: assembly.whole(name) for name in plain})
        assembly.replace(self.tensors)
        return [self.target(held, rank) for rank, held in enumerate(distribute(self.conversion, assembly))]

    def source(self, ranks: list[Tensors]) -> list[Tensors]:
        """What it takes each rank of the source to hold."""
        return ranks

    def model(self, tensors: Tensors) -> Tensors:
        """The whole model, under the names that Hugging Face has on disk."""
        return tensors

    def target(self, held: Tensors, rank: int) -> Tensors:
        """What it gives one rank of the target."""
        return held


class Engine(ModelConverter):
    """Holds a model, and may have loaded another before."""

    def model(self, tensors: Tensors) -> Tensors:
        if self.request.previous is None:
            return tensors
        earlier = read_output(self.request.previous)
        return {name: self.reloaded(name, earlier[name], tensor) for name, tensor in tensors.items()}

    def reloaded(self, name: str, earlier: torch.Tensor, now: torch.Tensor) -> torch.Tensor:
        return now


def changed(tensors: Tensors, match: str, change: Callable[[torch.Tensor], torch.Tensor]) -> Tensors:
    """With `change` done to each tensor in whose name the pattern is found."""
    return {name: change(tensor) if re.search(match, name) else tensor for name, tensor in tensors.items()}


def swapped(tensors: Tensors, a: str, b: str) -> Tensors:
    """Tensors whose names differ only in these words change places."""
    others = {name: name.replace(a, b) if a in name else name.replace(b, a) for name in tensors}
    return {name: tensors.get(other, tensors[name]) for name, other in others.items()}


def renumbered(tensors: Tensors, word: str, source_of: Callable[[int], int]) -> Tensors:
    """Each layer or expert, as `word` says, gets the tensor of another, where that has its shape."""

    def taken(name: str) -> torch.Tensor:
        other = re.sub(rf"(?<={word}\.)\d+", lambda number: str(source_of(int(number[0]))), name)
        return (
            tensors[other]
            if other in tensors and tensors[other].shape == tensors[name].shape
            else tensors[name]
        )

    return {name: taken(name) for name in tensors}
