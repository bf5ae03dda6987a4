"""The distributed optimizer's state, as `fully_reshardable` saves it: shaped and cut as the weights are."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from shardcheck.contract.errors import Refusal
from shardcheck.forms.description import Holding
from shardcheck.forms.optimizer import MASTER, STEP, is_trained, state_of
from shardcheck.models.model import Model
from shardcheck.tensors.views import Apply, View, names_in

PREFIX = "optimizer.state."


def with_optimizer(model: Model, weights: Holding) -> Holding:
    """`weights` is the holding of the model with no companions. The step has no box: it is in common.pt."""
    if any(isinstance(view, Apply) for view in (weights.whole or {}).values()):
        raise Refusal("the optimizer's state for a delta net's norm is not described")
    whole, boxes = dict(weights.whole or {}), dict(weights.boxes)
    for name, kind, view in _states(model, weights.whole or {}):
        key = f"{PREFIX}{'param' if kind == MASTER else kind}.{name}"
        whole[key], boxes[key] = view, weights.boxes[name]
    ranks = [
        {**held, **{f"{name}.{kind}": view for name, kind, view in _states(model, held)}, STEP.name: STEP}
        for held in weights.ranks
    ]
    return replace(weights, ranks=ranks, whole=whole | {STEP.name: STEP}, boxes=boxes)


def _states(model: Model, held: Mapping[str, View]) -> Iterator[tuple[str, str, View]]:
    for name, view in held.items():
        trained = {is_trained(model.tensors[source]) for source in names_in(view)}
        if len(trained) > 1:
            raise Refusal(f"{name} joins frozen weights and trained ones")
        if True in trained:
            yield from ((name, kind, state) for kind, state in state_of(model, view).items())
