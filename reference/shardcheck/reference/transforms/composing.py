"""Running a program on lists of pieces instead of tensors."""

from collections.abc import Callable, Container, Mapping, Sequence
from typing import NamedTuple

from shardcheck.layouts.companion_rules import CompanionRule
from shardcheck.reference.transforms import degree_trails
from shardcheck.reference.transforms.companions import Carrier
from shardcheck.reference.transforms.pieces import StepTracer, Value, whole
from shardcheck.statements import Program, Sharded, Step
from shardcheck.statements.keys import nearest
from shardcheck.statements.operands import Clash, operand
from shardcheck.statements.step_views import views_of
from shardcheck.statements.syntax import MACROS
from shardcheck.statements.tables import STATE_SUFFIXES
from shardcheck.tensors.views import Permute, View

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
        self._to_sources = degree_trails.trails_to_sources(program.steps)
        self._to_targets = degree_trails.trails_to_targets(program.steps, target_names)
        self._compiled: dict[object, tuple[Sequence[View], str]] = {}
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
        outputs, spelling = self._compile(step, position, operands)
        if self.carrier.attached:
            self.carrier.follow(step, outputs)
        tracer = StepTracer(operands)
        return [tracer.value(view, spelling) for view in outputs]

    def _compile(self, step: Step, position: int, values: Sequence[Value]) -> tuple[Sequence[View], str]:
        """Its outputs' views, and how a plan spells its permutation. Layers and experts share them."""
        degrees, rank = None, len(values[0].shape)
        if step.op in MACROS and step.axis is not None and step.axis < rank:
            degrees = self._degrees(step, position, step.axis, rank)
        infos = [(value.shape, value.dtype) for value in values]
        # All that a refusal depends on, so that one always comes of views that bear this step's own names.
        ties = self.carrier.ties(step.inputs[0]) if self.carrier.attached else ()
        key = step.statement, step.op, step.permutation, len(step.outputs), degrees, ties, *infos
        if not (compiled := self._compiled.get(key)):
            outputs = views_of(step, [operand(step, n, *info) for n, info in enumerate(infos)], degrees)
            first = outputs[0]
            spelling = self._program.spelling(step, first.order) if isinstance(first, Permute) else ""
            compiled = self._compiled[key] = outputs, spelling
        return compiled

    def _source(self, name: str) -> Value:
        for suffix in ("", *STATE_SUFFIXES):
            if stored := self._sources.get(name + suffix):
                value = whole(name, tuple(stored.shape), None if suffix else stored.dtype)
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

    def _traced(self, trail: degree_trails.Trail, axis: int, rank: int, forwards: bool) -> int:
        cuts, keys = (
            (self._target_cuts, self._target_names) if forwards else (self._source_cuts, self._sources)
        )
        try:
            return _degree(cuts, *degree_trails.follow(trail, axis, rank, keys, forwards), rank)
        except Clash as clash:
            attribute = "dst_tp" if forwards != self._program.reverse else "src_tp"
            hint = f"state it as {attribute}=N, where 1 means that each part lies whole, one after the other"
            raise Clash(f"{clash}; {hint}", clash.code, trail.name) from None


def _degree(cuts: Cuts, name: str, axis: int, rank: int) -> int:
    degrees = {degree for suffix in ("", *STATE_SUFFIXES) if (degree := cuts(name + suffix, axis, rank))}
    if len(degrees) > 1:
        message = f"{name!r} and its optimizer state differ in TP degree: {sorted(degrees)}"
        raise Clash(message, "invalid_statement", name)
    return degrees.pop() if degrees else 1
