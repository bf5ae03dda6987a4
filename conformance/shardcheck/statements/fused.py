"""The fused macros: cut into units, such as heads, and join them in another order."""

import math
from collections.abc import Sequence

from shardcheck.statements.operands import Clash, Operand, check_piece_count
from shardcheck.statements.steps import Step
from shardcheck.tensors.views import View, concat, share

# A part (Q, K or V; gate or up) and a unit of it.
Unit = tuple[int, int]


def rearrange(step: Step, operands: Sequence[Operand], axis: int, ts: int, td: int) -> list[View]:
    """`ts` and `td` are the degrees of the fused input and output, and 1 for a side that is in parts."""
    counts = _unit_counts(step, ts, td)
    check_piece_count(max(sum(counts), ts, td))
    units: dict[Unit, View] = {}
    if len(operands) == 1:
        order = _order(counts, ts)
        _check_widths(step, operands, axis, [len(order)])
        # Of a KV head that several ranks hold, the first copy counts.
        for place, unit in enumerate(order):
            units.setdefault(unit, share(operands[0], axis, place, len(order)))
    else:
        _check_widths(step, operands, axis, counts)
        for part, count in enumerate(counts):
            units.update(((part, n), share(operands[part], axis, n, count)) for n in range(count))
    if len(step.outputs) == 1:
        return [concat([units[unit] for unit in _order(counts, td)], axis)]
    return [concat([units[part, n] for n in range(count)], axis) for part, count in enumerate(counts)]


def _unit_counts(step: Step, ts: int, td: int) -> tuple[int, ...]:
    if not step.num_heads or not step.num_key_value_groups:
        return (math.lcm(ts, td),) * 2
    heads, groups = step.num_heads, step.num_key_value_groups
    for degree in (ts, td):
        shares_heads = step.op == "fused_qkv_tp" and degree % groups == 0 and heads % degree == 0
        if groups % degree and not shares_heads:
            raise Clash(f"{step.op} cannot deal {heads} heads and {groups} KV heads to {degree} ranks")
    return heads, groups, groups


def _order(counts: tuple[int, ...], degree: int) -> tuple[Unit, ...]:
    """Rank by rank, each part's share. With fewer units than ranks, neighbours get the same one."""
    return tuple(
        (part, rank * count // degree + n)
        for rank in range(degree)
        for part, count in enumerate(counts)
        for n in range(max(count // degree, 1))
    )


def _check_widths(step: Step, operands: Sequence[Operand], axis: int, counts: Sequence[int]) -> None:
    width = operands[0].shape[axis] // counts[0]
    for name, operand, count in zip(step.inputs, operands, counts, strict=True):
        if operand.shape[axis] != width * count:
            shapes = ", ".join(str(list(each.shape)) for each in operands)
            units = " + ".join(map(str, counts))
            raise Clash(
                f"{step.op} cannot cut {shapes} into {units} equal parts along axis {axis}", name=name
            )
