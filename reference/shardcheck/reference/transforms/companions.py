"""Keeping track of each name's companions while a program runs."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from shardcheck.contract.errors import Refusal
from shardcheck.layouts.companion_rules import Attached, CompanionRule, attach
from shardcheck.reference.transforms.pieces import StepTracer, Value, whole
from shardcheck.statements import Sharded, Step
from shardcheck.statements.operands import Clash
from shardcheck.statements.tables import split_key
from shardcheck.tensors.boxes import TensorInfo
from shardcheck.tensors.carrying import CannotFollow, follow_with_ties
from shardcheck.tensors.companions import Companion
from shardcheck.tensors.views import View


class Carried(NamedTuple):
    companion: Companion
    value: Value


class Carrier:
    def __init__(self, rules: Sequence[CompanionRule], sources: Mapping[str, Sharded]) -> None:
        plain = {key: TensorInfo(*row[:2]) for key, row in sources.items() if rules and not split_key(key)[1]}
        self.attached = attach(rules, plain)
        # By the id of a weight's view, which the steps of all layers and experts share.
        self._followed: dict[tuple[int, CompanionRule], tuple[View, Companion]] = {}
        # By the name of a source or binding.
        self._held: dict[str, dict[CompanionRule, Carried]] = defaultdict(dict)
        for key, (weight, rule, companion) in self.attached.items():
            value = whole(key, tuple(sources[key].shape), sources[key].dtype)
            self._held[weight][rule] = Carried(companion, value)

    def of(self, name: str) -> Iterator[tuple[CompanionRule, Carried]]:
        return iter(self._held.get(name, {}).items())

    def ties(self, name: str) -> tuple[object, ...]:
        return tuple((rule, carried.companion.axes) for rule, carried in self.of(name))

    def check_names(self, step: Step) -> None:
        for name in step.inputs + step.outputs:
            if name in self.attached:
                cause = f"{name!r} follows {self.attached[name].weight!r}, so no statement may name it"
                raise Clash(cause, "invalid_statement", name)

    def follow(self, step: Step, outputs: Sequence[View]) -> None:
        held = [self._held.get(name, {}) for name in step.inputs]
        moved: list[dict[CompanionRule, Carried]] = [{} for _ in step.outputs]
        for rule in dict.fromkeys(rule for each in held for rule in each):
            operands = _operands(step, rule, held)
            tracer = StepTracer([each.value for each in operands])
            for carried, output in zip(moved, outputs, strict=True):
                companion = operands[0].companion
                if (id(output), rule) not in self._followed:
                    self._followed[id(output), rule] = _followed(step, output, companion)
                view, tied = self._followed[id(output), rule]
                if tied.axes != companion.axes:
                    companion = replace(companion, axes=tied.axes)
                carried[rule] = Carried(companion, tracer.value(view))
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


def _followed(step: Step, output: View, companion: Companion) -> tuple[View, Companion]:
    try:
        return follow_with_ties(output, companion)
    except CannotFollow as refusal:
        raise Clash(f"{refusal}; {refusal.hint}", "invalid_statement", step.inputs[0]) from None
    except Refusal as refusal:
        raise Clash(refusal.message, name=step.inputs[0]) from None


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
