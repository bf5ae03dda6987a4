"""Companions go wherever their weight's blocks go. This finds out by numbering the weight's indices.

Everything else follows views, with `tensors.carrying`. The oracle has its own way, as a second witness.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from shardcheck.authoring.tensors import infos
from shardcheck.authoring.transforms.arithmetic import join
from shardcheck.contract.errors import Refusal
from shardcheck.layouts.companion_rules import Attached, CompanionRule, attach
from shardcheck.statements import Step
from shardcheck.statements.tables import split_key
from shardcheck.tensors.companions import Companion, Tied
from shardcheck.tensors.dtypes import Array, dtype_of

# Does a step to any operands of the weights' rank and extents along its axis.
Action = Callable[[list[Array]], list[Array]]


class Follower(NamedTuple):
    array: Array
    # For each of its axes, the weight's axis and the ratio, or None.
    ties: tuple[Tied | None, ...]


class Followers:
    def __init__(self, rules: Sequence[CompanionRule], arrays: Mapping[str, Array]) -> None:
        self.stored = attach(rules, infos({key: a for key, a in arrays.items() if not split_key(key)[1]}))
        self.held: dict[str, dict[CompanionRule, Follower]] = {}
        self.open_points: set[str] = set()
        for key, (weight, rule, companion) in self.stored.items():
            ties = tuple(axis if isinstance(axis, Tied) else None for axis in companion.axes)
            self.held.setdefault(weight, {})[rule] = Follower(arrays[key], ties)

    def follow(self, step: Step, weights: list[Array], results: list[Array], act: Action) -> None:
        held = [self.held.get(name, {}) for name in step.inputs]
        if any(each.keys() != held[0].keys() for each in held):
            raise Refusal("only some of the operands have a companion", "missing_tensor")
        moved = {
            rule: self.move(step, rule, [each[rule] for each in held], weights, results, act)
            for rule in held[0]
        }
        for n, name in enumerate(step.outputs):
            self.held[name] = {rule: followers[n] for rule, followers in moved.items()}

    def named(self, bound: Collection[str]) -> dict[str, tuple[Attached, Array]]:
        """The companions of these bindings, by their new names."""
        found: dict[str, tuple[Attached, Array]] = {}
        for name in bound:
            for rule, (array, ties) in self.held.get(name, {}).items():
                key = rule.key(name)
                if key in bound or key in found:
                    raise Refusal(f"{key!r} is made twice", "invalid_statement")
                if key is not None:
                    axes = tuple(tie or size for tie, size in zip(ties, array.shape, strict=True))
                    found[key] = Attached(name, rule, Companion(key, dtype_of(array), axes)), array
        return found

    def move(
        self,
        step: Step,
        rule: CompanionRule,
        operands: list[Follower],
        weights: list[Array],
        results: list[Array],
        act: Action,
    ) -> list[Follower]:
        (array, ties), arrays, axis = operands[0], [each.array for each in operands], step.axis
        _check_alike(operands)
        if step.permutation is not None:
            return [_permuted(operands[0], step.permutation or tuple(range(weights[0].ndim))[::-1])]
        if step.shape is not None and any(ties):
            if ties != tuple(map(Tied, range(weights[0].ndim))):
                raise Refusal("this companion cannot follow a reshape", "invalid_statement")
            return [Follower(array.reshape(results[0].shape), tuple(map(Tied, range(results[0].ndim))))]
        if axis is None:
            return operands
        if step.op == "stack":
            ties, at = _renumbered(ties, axis, 1), min(axis, array.ndim)
            if rule.shared:
                return [Follower(self.first(arrays, rule), ties)]
            return [Follower(np.stack(arrays, at), (*ties[:at], Tied(axis), *ties[at:]))]
        own, ratio = next(((n, t.ratio) for n, t in enumerate(ties) if t and t.axis == axis), (None, 1))
        if step.op == "unstack":
            if ratio > 1:
                raise Refusal("the parts cut through a block of a companion", "shape_mismatch")
            left = _renumbered([tie for n, tie in enumerate(ties) if n != own], axis, -1)
            parts = [array if own is None else np.asarray(array.take(n, own)) for n in range(len(results))]
            return [Follower(part, left) for part in parts]
        if own is None:
            return [Follower(self.first(arrays, rule), ties)] * len(results)
        # Row 0 is for padding.
        zeros = np.zeros((*array.shape[:own], 1, *array.shape[own + 1 :]), array.dtype)
        rows = join([zeros, *arrays], own)
        return [Follower(rows.take(picks, own), ties) for picks in self.picks(weights, axis, ratio, act)]

    def picks(self, weights: list[Array], axis: int, ratio: int, act: Action) -> list[Array]:
        """For each block of each output, which of the operands' blocks it is, counted from 1."""
        stops = np.cumsum([weight.shape[axis] for weight in weights]) + 1
        numbers = [np.arange(stop - w.shape[axis], stop) for w, stop in zip(weights, stops, strict=True)]
        blocks = [block for each in numbers for block in _blocks(each, ratio)]
        known = {block: n for n, block in enumerate(blocks, start=1)}
        outputs = [
            _blocks(each, ratio) for each in act([n.reshape((1,) * axis + (n.size,)) for n in numbers])
        ]
        if any(any(block) and block not in known for output in outputs for block in output):
            raise Refusal(f"this cuts through a block of {ratio} along axis {axis}", "shape_mismatch")
        return [np.array([known.get(block, 0) for block in output], int) for output in outputs]

    def first(self, arrays: list[Array], rule: CompanionRule) -> Array:
        if len(arrays) > 1 and not rule.shared:
            raise Refusal(f"{rule.name!r} does not follow the axis that is joined", "invalid_statement")
        if len({array.tobytes() for array in arrays}) > 1:
            self.open_points.add(f"{rule.name!r} is shared, but differs between the operands")
        return arrays[0]


def _blocks(numbers: Array, ratio: int) -> list[tuple[int, ...]]:
    flat = numbers.ravel().tolist()
    return [tuple(flat[start : start + ratio]) for start in range(0, len(flat), ratio)]


def _check_alike(operands: Sequence[Follower]) -> None:
    if len({tuple(t or n for t, n in zip(ties, a.shape, strict=True)) for a, ties in operands}) > 1:
        raise Refusal("the operands' companions differ in their axes", "shape_mismatch")
    if len({array.dtype for array, _ in operands}) > 1:
        raise Refusal("the operands' companions differ in dtype", "dtype_mismatch")


def _permuted(follower: Follower, order: Sequence[int]) -> Follower:
    """The tied axes, taken in the order of the weight's old axes, are refilled in that of its new ones."""
    tied = {n: tie for n, tie in enumerate(follower.ties) if tie}
    old = sorted(tied, key=lambda n: tied[n].axis)
    new = dict(zip(old, sorted(tied, key=lambda n: order.index(tied[n].axis)), strict=True))
    taken = [new.get(n, n) for n in range(follower.array.ndim)]
    ties = (replace(tied[n], axis=order.index(tied[n].axis)) if n in tied else None for n in taken)
    return Follower(follower.array.transpose(taken), tuple(ties))


def _renumbered(ties: Sequence[Tied | None], axis: int, by: int) -> tuple[Tied | None, ...]:
    return tuple(replace(tie, axis=tie.axis + by) if tie and tie.axis >= axis else tie for tie in ties)
