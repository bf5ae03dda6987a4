"""Companions: each step does to them what it does to their weights, in their own units."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from shardcheck.contract.errors import Refusal
from shardcheck.layouts.companion_rules import Attached, CompanionRule, attach
from shardcheck.reference.transforms import pieces, shaping
from shardcheck.reference.transforms.pieces import Clash, Value
from shardcheck.statements import Sharded, Step
from shardcheck.statements.tables import split_key
from shardcheck.tensors.boxes import TensorInfo
from shardcheck.tensors.companions import Companion, Tied

# Does a step to any operands with the weights' extents along its axis.
Action = Callable[[Sequence[Value]], Sequence[Value]]


class Carried(NamedTuple):
    companion: Companion
    value: Value


class _Run(NamedTuple):
    """Indices start..stop of an operand, which lie from `offset` on in an output."""

    operand: int
    start: int
    stop: int
    offset: int


class Carrier:
    def __init__(self, rules: Sequence[CompanionRule], sources: Mapping[str, Sharded]) -> None:
        plain = {key: TensorInfo(*row[:2]) for key, row in sources.items() if rules and not split_key(key)[1]}
        self.attached = attach(rules, plain)
        # By the name of a source or binding.
        self._held: dict[str, dict[CompanionRule, Carried]] = defaultdict(dict)
        for key, (weight, rule, companion) in self.attached.items():
            value = pieces.whole(key, tuple(sources[key].shape), sources[key].dtype)
            self._held[weight][rule] = Carried(companion, value)

    def of(self, name: str) -> Iterator[tuple[CompanionRule, Carried]]:
        return iter(self._held.get(name, {}).items())

    def check_names(self, step: Step) -> None:
        for name in step.inputs + step.outputs:
            if name in self.attached:
                cause = f"{name!r} follows {self.attached[name].weight!r}, so no statement may name it"
                raise Clash(cause, "invalid_statement", name)

    def follow(self, step: Step, weights: Sequence[Value], results: Sequence[Value], act: Action) -> None:
        held = [self._held.get(name, {}) for name in step.inputs]
        moved: list[dict[CompanionRule, Carried]] = [{} for _ in step.outputs]
        for rule in dict.fromkeys(rule for each in held for rule in each):
            operands = _operands(step, rule, held)
            try:
                for output, carried in zip(
                    moved, _move(step, rule, operands, weights, results, act), strict=False
                ):
                    output[rule] = carried
            except Refusal as refusal:
                raise Clash(refusal.message, name=step.inputs[0]) from None
        self._held.update(zip(step.outputs, moved, strict=True))

    def named(self, bound: Mapping[str, Value]) -> dict[str, tuple[Attached, Value]]:
        """The companions of the last bindings, by their new names. Raises `Refusal`."""
        found: dict[str, tuple[Attached, Value]] = {}
        for name in bound if self.attached else ():
            for rule, (companion, value) in self.of(name):
                if (key := rule.key(name)) is None:
                    continue
                if key in bound or key in found:
                    raise Refusal(
                        f"{key!r} is made twice, once as a companion of {name!r}", "invalid_statement"
                    )
                found[key] = Attached(name, rule, replace(companion, pattern=key)), value
        return found


def _operands(
    step: Step, rule: CompanionRule, held: Sequence[Mapping[CompanionRule, Carried]]
) -> list[Carried]:
    first = next(each[rule] for each in held if rule in each)
    for name, each in zip(step.inputs, held, strict=True):
        if rule not in each:
            raise Clash(f"{name!r} has no companion like {first.companion.pattern!r}", "missing_tensor", name)
        other = each[rule].companion
        both = f"{first.companion.pattern!r} and {other.pattern!r}"
        if other.axes != first.companion.axes:
            raise Clash(f"{both} differ in their own axes, or in how they follow their weights", name=name)
        if other.dtype != first.companion.dtype:
            raise Clash(f"{both} are {first.companion.dtype} and {other.dtype}", "dtype_mismatch", name)
    return [each[rule] for each in held]


def _move(
    step: Step,
    rule: CompanionRule,
    operands: Sequence[Carried],
    weights: Sequence[Value],
    results: Sequence[Value],
    act: Action,
) -> Sequence[Carried]:
    (companion, value), values = operands[0], [each.value for each in operands]
    if step.permutation is not None:
        companion, order = companion.permuted(step.permutation or range(len(weights[0].shape))[::-1])
        unmoved = order == tuple(sorted(order))
        return [Carried(companion, value if unmoved else pieces.permute(value, order, str(list(order))))]
    if step.shape is not None:
        return [_reshaped(step, operands[0], weights[0], results[0])]
    if step.axis is None:
        return operands
    if step.op == "stack":
        return [_stacked(step, step.axis, rule, companion, values)]
    own = companion.following(step.axis)
    if step.op == "unstack":
        if companion.ratio(step.axis) > 1:
            raise Clash(f"one element of {companion.pattern!r} stands for several of these parts")
        parts = [value] * len(results) if own is None else shaping.ALONG_AN_AXIS["unstack"](step, values, own)
        return [Carried(companion.unstacked(step.axis), part) for part in parts]
    if own is not None:
        return [Carried(companion, part) for part in _dealt(step, step.axis, own, operands, weights, act)]
    if len(operands) > 1 and not rule.shared:
        cause = (
            f"{companion.pattern!r} does not follow axis {step.axis}, so its like cannot be joined along it"
        )
        raise Clash(f"{cause}; if they are all the same, declare it shared", "invalid_statement")
    return [operands[0]] * len(results)


def _reshaped(step: Step, carried: Carried, weight: Value, result: Value) -> Carried:
    companion, value = carried
    if companion == Companion.like(weight.shape, companion.pattern, companion.dtype) and weight.shape:
        like = Companion.like(result.shape, companion.pattern, companion.dtype)
        return Carried(like, shaping.reshape(step, value))
    if any(isinstance(axis, Tied) for axis in companion.axes):
        cause = f"{companion.pattern!r} does not have an element for each of its weight's"
        raise Clash(f"{cause}, so it cannot follow a reshape", "invalid_statement")
    return carried


def _stacked(
    step: Step, axis: int, rule: CompanionRule, companion: Companion, values: list[Value]
) -> Carried:
    if rule.shared:
        return Carried(replace(companion, axes=companion.stacked(axis).axes[1:]), values[0])
    at = min(axis, len(companion.axes))
    return Carried(companion.stacked(axis, at), shaping.stack(step, values, at))


def _dealt(
    step: Step, axis: int, own: int, operands: Sequence[Carried], weights: Sequence[Value], act: Action
) -> Iterator[Value]:
    """Do the step to bare weights to see which runs it makes, and make the same runs of the companions."""
    companion, first = operands[0]
    lines = [(1,) * axis + (weight.shape[axis],) for weight in weights]
    outputs = act([pieces.whole(str(n), shape, None) for n, shape in enumerate(lines)])
    edges = [{0, each.value.shape[own]} for each in operands]
    plans: list[list[_Run]] = []
    for name, output in zip(step.outputs, outputs, strict=True):
        plans.append([])
        for n, start, stop, offset in _runs(output, axis):
            edge, source = operands[n].companion.edge, repr(step.inputs[n])
            low, high = (edge(source, axis, place, weights[n].shape[axis]) for place in (start, stop))
            at, _ = (
                edge(repr(name), axis, place, output.shape[axis]) for place in (offset, offset + stop - start)
            )
            plans[-1].append(_Run(n, low, high, at))
            edges[n] |= {low, high}
    parts = [
        dict(zip(sorted(cuts), pieces.cut(each.value, own, sorted(cuts)), strict=False))
        for each, cuts in zip(operands, edges, strict=True)
    ]
    for output, runs in zip(outputs, plans, strict=True):
        row, end = list[Value](), 0
        for n, start, stop, offset in runs:
            row.append(pieces.zeros_beside(first, own, offset - end))
            end = offset + stop - start
            while start < stop:
                row.append(parts[n][start])
                start += row[-1].shape[own]
        extent = -(-output.shape[axis] // companion.ratio(axis))
        yield pieces.concat([*row, pieces.zeros_beside(first, own, extent - end)], own)


def _runs(output: Value, axis: int) -> list[_Run]:
    """Neighbours that stay neighbours are one run: the heads of a block may be dealt out together."""
    runs: list[_Run] = []
    for piece in (piece for piece in output.pieces if piece.extent[axis]):
        start, offset = piece.origin[axis], piece.offset[axis]
        run = _Run(int(piece.source), start, start + piece.extent[axis], offset)
        if runs and (runs[-1].operand, runs[-1].stop) == run[:2]:
            runs[-1] = runs[-1]._replace(stop=run.stop)
        else:
            runs.append(run)
    return runs
