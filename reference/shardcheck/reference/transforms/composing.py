"""Running a program on lists of pieces instead of tensors."""

from collections.abc import Callable, Container, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from shardcheck.layouts.companion_rules import CompanionRule
from shardcheck.reference.transforms import fused, pieces, shaping, tracing
from shardcheck.reference.transforms.carrying import Carrier
from shardcheck.reference.transforms.pieces import Clash, Value
from shardcheck.statements import Program, Sharded, Step
from shardcheck.statements.keys import nearest
from shardcheck.statements.tables import STATE_SUFFIXES
from shardcheck.tensors.dtypes import FLOAT4_PAIR

# In all the values of a program together.
MAX_TOTAL_PIECES = 2**24

# Into how many parts a key's axis is cut, given the key's rank. None if there is no such key.
# Raises `Clash` if that need not be the key's TP degree.
Cuts = Callable[[str, int, int], int | None]


def cuts_in_table(table: Mapping[str, Sharded]) -> Cuts:
    def cuts(key: str, axis: int, rank: int) -> int | None:
        if key not in table:
            return None
        return (
            len({box.offset[axis] for box in table[key].shards if len(box.offset) == rank and box.size}) or 1
        )

    return cuts


class Degrees(NamedTuple):
    """What a fused macro unpacked and packed by. None for a side that is in parts."""

    # The index of the statement.
    statement: int
    source: int | None
    target: int | None


class Composition:
    """The last binding of every name, once the program has run. Raises `Refusal`."""

    def __init__(
        self,
        program: Program,
        sources: Mapping[str, Sharded],
        target_names: Container[str],
        target_cuts: Cuts,
        source_cuts: Cuts | None = None,
        companions: Sequence[CompanionRule] = (),
    ) -> None:
        self.bound: dict[str, Value] = {}
        self.last_step: dict[str, Step] = {}
        self.added: set[str] = set()
        self.removed: set[str] = set()
        self.degrees: dict[Degrees, None] = {}
        self.carrier = Carrier(companions, sources)
        self._program, self._sources = program, sources
        self._source_cuts = source_cuts or cuts_in_table(sources)
        self._target_cuts, self._target_names = target_cuts, target_names
        self._to_sources = tracing.trails_to_sources(program.steps)
        self._to_targets = tracing.trails_to_targets(program.steps, target_names)
        total = 0
        for position, step in enumerate(program.steps):
            try:
                for name, value in zip(step.outputs, self._run(step, position), strict=False):
                    self.bound[name], self.last_step[name] = value, step
                    total += len(value.pieces)
                if total > MAX_TOTAL_PIECES:
                    raise Clash(f"the program makes more than {MAX_TOTAL_PIECES} pieces", "limit_exceeded")
            except Clash as clash:
                raise program.refusal(step, str(clash), clash.code, clash.name) from None
        self.companions = self.carrier.named(self.bound)

    def _run(self, step: Step, position: int) -> Sequence[Value]:
        if self.carrier.attached:
            self.carrier.check_names(step)
        if step.op in ("add", "remove"):
            self.added.update(step.outputs)
            self.removed.update(step.inputs)
            return ()
        operands = [self.bound.get(name) or self._source(name) for name in step.inputs]
        results = self._apply(step, position, operands)
        if self.carrier.attached:
            act = partial(self._along_axis, step, position, len(operands[0].shape))
            self.carrier.follow(step, operands, results, act)
        return results

    def _apply(self, step: Step, position: int, operands: Sequence[Value]) -> Sequence[Value]:
        value, name, axis = operands[0], step.inputs[0], step.axis
        if value.dtype == FLOAT4_PAIR:
            _check_pairs_stay_last(step, len(value.shape))
        if step.permutation is not None:
            order = step.permutation or tuple(range(len(value.shape)))[::-1]
            if len(order) != len(value.shape):
                raise Clash(
                    f"{list(order)} does not permute the axes of {shaping.shown(name, value)}", name=name
                )
            return (pieces.permute(value, order, self._program.spelling(step, order)),)
        if step.dtype:
            if value.dtype in ("complex64", FLOAT4_PAIR):
                raise Clash(
                    f"{name!r} is {value.dtype}, which {step.dtype} cannot hold", "dtype_mismatch", name
                )
            return (pieces.cast(value, step.dtype),)
        if step.shape is not None:
            return (shaping.reshape(step, value),)
        if axis is None:
            return operands
        if step.op == "stack":
            return (shaping.stack(step, operands, axis),)
        shaping.check_operands(step, operands, axis)
        return self._along_axis(step, position, len(value.shape), operands)

    def _along_axis(self, step: Step, position: int, rank: int, operands: Sequence[Value]) -> Sequence[Value]:
        axis = step.axis or 0
        if step.op in shaping.ALONG_AN_AXIS:
            return shaping.ALONG_AN_AXIS[step.op](step, operands, axis)
        return fused.rearrange(step, operands, axis, *self._degrees(step, position, axis, rank))

    def _source(self, name: str) -> Value:
        for suffix in ("", *STATE_SUFFIXES):
            if stored := self._sources.get(name + suffix):
                value = pieces.whole(name, tuple(stored.shape), None if suffix else stored.dtype)
                return Value(value.shape, value.dtype) if name in self.removed else value
        hint = nearest(name, [*self._sources, *self.bound])
        raise Clash(f"{name!r} is neither a source nor bound earlier{hint}", "invalid_statement", name)

    def _degrees(self, step: Step, position: int, axis: int, rank: int) -> tuple[int, int]:
        if step.op == "fused_qkv":
            groups = step.num_key_value_groups or 1
            return groups, groups
        ts, td = step.source_degree, step.target_degree
        if not ts and (trail := self._to_sources.get(position)):
            ts = self._traced(trail, axis, rank, forwards=False)
        if not td and (trail := self._to_targets.get(position)):
            td = self._traced(trail, axis, rank, forwards=True)
        self.degrees[Degrees(step.statement, ts, td)] = None
        return ts or 1, td or 1

    def _traced(self, trail: tracing.Trail, axis: int, rank: int, forwards: bool) -> int:
        cuts, keys = (
            (self._target_cuts, self._target_names) if forwards else (self._source_cuts, self._sources)
        )
        try:
            return _degree(cuts, *tracing.follow(trail, axis, rank, keys, forwards), rank)
        except Clash as clash:
            attribute = "dst_tp" if forwards != self._program.reverse else "src_tp"
            hint = f"state it as {attribute}=N, where 1 means that each part lies whole, one after the other"
            raise Clash(f"{clash}; {hint}", clash.code, trail.name) from None


def _check_pairs_stay_last(step: Step, rank: int) -> None:
    last = rank - 1
    permuted = step.permutation[-1] != last if step.permutation else step.op == "permute" and rank > 1
    if permuted or (step.op == "stack" and step.axis == rank) or (step.op == "unstack" and step.axis == last):
        cause = f"{step.inputs[0]!r} holds two values in a byte along its last axis, which must stay the last"
        raise Clash(cause, "dtype_mismatch", step.inputs[0])


def _degree(cuts: Cuts, name: str, axis: int, rank: int) -> int:
    degrees = {degree for suffix in ("", *STATE_SUFFIXES) if (degree := cuts(name + suffix, axis, rank))}
    if len(degrees) > 1:
        message = f"{name!r} and its optimizer state differ in TP degree: {sorted(degrees)}"
        raise Clash(message, "invalid_statement", name)
    return degrees.pop() if degrees else 1
