"""Following a fused tensor to the source or target whose shards give its TP degree."""

from collections.abc import Container, Mapping, Sequence
from typing import NamedTuple

from shardcheck.statements import Step
from shardcheck.statements.operands import Clash
from shardcheck.statements.steps import TRANSPOSED

_NEED_DEGREES = ("fused_qkv_old", "fused_qkv_tp", "fused_ffn")


class Trail(NamedTuple):
    """A name, the step that leads from it towards a table, and the rest of the way."""

    name: str
    step: Step | None = None
    # None at a fork.
    rest: "Trail | None" = None


def trails_to_sources(steps: Sequence[Step]) -> Mapping[int, Trail]:
    """By the position of each step that reads a fused tensor."""
    on_the_way: set[str] = set()
    for step in reversed(steps):
        if len(step.inputs) == 1 and (step.op in _NEED_DEGREES or not on_the_way.isdisjoint(step.outputs)):
            on_the_way.update(step.inputs)
    trails: dict[str, Trail] = {}
    found = {}
    for position in _touching(steps, on_the_way):
        step = steps[position]
        rest = None if step.inputs[1:] else trails.get(step.inputs[0]) or Trail(step.inputs[0])
        if rest and step.op in _NEED_DEGREES:
            found[position] = rest
        for name in step.outputs:
            trails[name] = Trail(name, step, rest)
    return found


def trails_to_targets(steps: Sequence[Step], targets: Container[str]) -> Mapping[int, Trail]:
    """By the position of each step that writes a fused tensor."""
    on_the_way: set[str] = set()
    for step in steps:
        if len(step.outputs) == 1 and (step.op in _NEED_DEGREES or not on_the_way.isdisjoint(step.inputs)):
            on_the_way.update(step.outputs)
    trails: dict[str, Trail] = {}
    rebound: set[str] = set()
    found = {}
    for position in reversed(_touching(steps, on_the_way)):
        step = steps[position]
        for name in step.outputs:
            # Nothing is named "", so a value that is never used leads to no table.
            through_readers = trails.pop(name, Trail(""))
            trail = Trail(name) if name in targets and name not in rebound else through_readers
            rebound.add(name)
        rest = None if step.outputs[1:] else trail
        if rest and step.op in _NEED_DEGREES:
            found[position] = rest
        for name in on_the_way.intersection(step.inputs):
            trails[name] = Trail(name, step, None if name in trails else rest)
    return found


def follow(trail: Trail, axis: int, rank: int, keys: Container[str], forwards: bool) -> tuple[str, int]:
    """The name at the end of the trail, and which of its axes `axis` is."""
    start, seen = trail.name, set()
    while trail.step:
        if trail.name in seen and trail.name not in keys and not trail.name.endswith(TRANSPOSED):
            raise Clash(
                f"the TP degree of {start!r} is unclear: {trail.name!r} is bound twice",
                "invalid_statement",
                start,
            )
        if trail.step.hides_degrees:
            raise Clash(
                f"the TP degree of {start!r} is unclear past the {trail.step.op} of {trail.name!r}",
                "invalid_statement",
                start,
            )
        if trail.rest is None:
            raise Clash(
                f"the TP degree of {start!r} is unclear: the way forks at {trail.name!r}",
                "invalid_statement",
                start,
            )
        if trail.step.op == "permute":
            order = trail.step.permutation or range(rank)[::-1]
            # One of another length is refused when its own turn comes.
            if len(order) == rank:
                axis = order.index(axis) if forwards else order[axis]
        seen.add(trail.name)
        trail = trail.rest
    return trail.name, axis


def _touching(steps: Sequence[Step], names: set[str]) -> list[int]:
    """The positions of the steps that move one of these names. In most programs they are few."""
    return [
        position
        for position, step in enumerate(steps)
        if step.inputs and step.outputs and not names.isdisjoint(step.inputs + step.outputs)
    ]
