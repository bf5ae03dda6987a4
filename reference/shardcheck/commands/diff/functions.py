"""Comparing tensors to which a converter applied a function, such as adding 1. It is applied forwards."""

from collections.abc import Mapping, Sequence
from typing import Any

from shardcheck.checkpoints.tensors.outputs import Output
from shardcheck.commands.diff.distances import Tolerance, measure
from shardcheck.commands.diff.operands import Operand
from shardcheck.opening.models.stored import StoredModel
from shardcheck.tensors import views
from shardcheck.tensors.views import View


def apply_functions(sides: Sequence[StoredModel], tensors: Sequence[dict[str, Output]]) -> dict[str, View]:
    """What one side's format did to a tensor is done to the other's, in float32. Gives those views."""
    applied: dict[str, View] = {}
    for mine, other, own in zip(sides, sides[::-1], tensors, strict=True):
        for name in (other.functions.keys() - mine.functions.keys()) & own.keys():
            from shardcheck.checkpoints.tensors.viewing import viewed

            wide = views.cast(views.Whole(*own[name].info, name), "float32")
            applied[name] = views.Apply(wide.shape, wide.dtype, wide, *other.functions[name])
            own[name] = viewed(name, applied[name], own)
    return applied


def tolerate_rounding(result: dict[str, Any], wanted: Mapping[str, View], a: Operand, b: Operand) -> None:
    """Libraries round functions such as exp differently."""
    if not wanted:
        return
    from shardcheck.mappings.checking import slack_of

    for name in [name for name in result["different"] if name in wanted and slack_of(wanted[name])]:
        pair = a.wholes[name], b.wholes[name]
        if pair[0].info == pair[1].info:
            (tally,) = measure([pair], Tolerance(0, slack_of(wanted[name])), lambda _: None)
            if not tally.beyond:
                result["tolerated"][name] = result["different"].pop(name) | {
                    "values": tally.values(pair[0].info.shape)
                }
                result["hints"] = [hint for hint in result["hints"] if hint["b"] != name]
                result["causes"].pop(name, None)
