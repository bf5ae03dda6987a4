"""The planner's public face: targets by key, and boxes of them."""

from collections.abc import Container, Iterator, Mapping, Sequence
from functools import partial
from itertools import starmap

from shardcheck.contract.errors import Refusal
from shardcheck.layouts.companion_rules import CompanionRule
from shardcheck.layouts.layout import Layout
from shardcheck.reference.tracing import Trace
from shardcheck.reference.transforms.composing import Composition, Cuts, cuts_in_table
from shardcheck.reference.transforms.optimizer import with_suffix
from shardcheck.reference.transforms.pieces import Entry, Value, clip, entry_of, source_of, whole
from shardcheck.statements import Program, Sharded, expand
from shardcheck.statements.keys import nearest
from shardcheck.statements.operands import Clash
from shardcheck.statements.tables import SUFFIXES, cuts_in_layout, split_key
from shardcheck.tensors.boxes import Box, TensorInfo


class Planner:
    """Checks statements against both tables, and then plans any box of any target. Raises `Refusal`."""

    def __init__(
        self,
        statements: Sequence[str],
        sources: Mapping[str, Sharded],
        targets: Mapping[str, Sharded],
        reverse: bool = False,
        companions: Sequence[CompanionRule] = (),
    ) -> None:
        program = expand(statements, sources, targets, reverse)
        names = {split_key(key)[0] for key in targets}
        composed = Composition(program, sources, names, cuts_in_table(targets), companions=companions)
        self._values = {
            key: _value(program, composed, sources, key, wanted) for key, wanted in targets.items()
        }

    def plan(self, key: str, box: Box | None = None) -> list[Entry]:
        """For a box, or the whole target. No two entries write one element; what none writes is zero."""
        return [*starmap(entry_of, self.pieces(key, box))]

    def pieces(self, key: str, box: Box | None = None) -> Iterator[tuple[Trace, Box, Box]]:
        """The plan, before it is spelt as entries."""
        if (value := self._values.get(key)) is None:
            raise Refusal(f"there is no target {key!r}{nearest(key, self._values)}", "missing_tensor")
        if box is None:
            return clip(value, Box.whole(value.shape))
        if not len(box.offset) == len(box.extent) == len(value.shape):
            raise Refusal(
                f"a box of {key!r} needs {len(value.shape)} offsets and extents", "invalid_document"
            )
        for start, length, size in zip(box.offset, box.extent, value.shape, strict=True):
            if not 0 <= start <= start + length <= size:
                raise Refusal(f"{box} leaves {key!r}, whose shape is {list(value.shape)}", "out_of_bounds")
        return clip(value, box)


class Conversion(Planner):
    """A planner for when no target is named. Its targets are the unread sources and the unread bindings.

    The cuts give the fused macros their degrees; by default those of the sources' shards, and 1.
    """

    def __init__(
        self,
        statements: Sequence[str],
        sources: Mapping[str, Sharded],
        reverse: bool = False,
        source_cuts: Cuts | None = None,
        target_cuts: Cuts | None = None,
        companions: Sequence[CompanionRule] = (),
    ) -> None:
        self.program = expand(statements, sources, None, reverse)
        self._sources, self._source_cuts, self._target_cuts = sources, source_cuts, target_cuts
        self._rules = companions
        self._kept, self._made = _unread(self.program, sources)
        self._compose(self._made)
        self.outputs = {
            key: TensorInfo(value.shape, value.dtype) for key, value in self._values.items() if value.dtype
        }

    def check_state_degrees(self) -> None:
        """Only the outputs tell which weights have optimizer state, whose cuts count too."""
        if self.degrees and any(split_key(key)[1] for key in self.outputs):
            self._compose(self.outputs)

    def idle_removals(self) -> Iterator[str]:
        """A message for each statement `x -> _` that leaves `x` as it is."""
        names = {split_key(key)[0] for key in self._sources}
        idle = {
            step.statement: step.inputs[0]
            for step in self.program.steps[::-1]
            if step.op == "remove" and (step.inputs[0] in self._made or step.inputs[0] not in names)
        }
        for index, name in sorted(idle.items()):
            cause = f"there is no source {name!r}{nearest(name, names)}"
            if name in self._bound:
                cause = f"{name!r} is made by a statement, and only a source can be removed"
            yield f"{self.program.statements[index].where}: does nothing, because {cause}"

    def _compose(self, keys: Container[str]) -> None:
        program, sources = self.program, self._sources

        def cuts(key: str, axis: int, rank: int) -> int | None:
            return self._target_cuts(key, axis, rank) if self._target_cuts and key in keys else None

        composed = Composition(program, sources, self._made, cuts, self._source_cuts, self._rules)
        self.degrees, self._bound = list(composed.degrees), set(composed.bound)
        stored, kept = composed.carrier.attached, set(self._kept)
        # The outputs that are companions.
        self.attached = {key: each for key, each in stored.items() if each.weight in kept}
        self._values = {
            key: _value(program, composed, sources, key)
            for key in self._kept
            if key in self.attached or key not in stored
        }
        for name in self._made:
            origins = set(map(source_of, composed.bound[name].pieces))
            for suffix in ("", *SUFFIXES):
                if any(origin + suffix in sources for origin in origins) or not (origins or suffix):
                    self._values[name + suffix] = _value(program, composed, sources, name + suffix)
            self._add_companions(composed, name)

    def _add_companions(self, composed: Composition, name: str) -> None:
        for rule, (companion, _) in composed.carrier.of(name):
            key = rule.key(name)
            if key is None or key in self._values:
                cause = f"{key!r} is a source" if key else f"{name!r} does not match {rule.of!r}"
                message = f"there is no name for what becomes of {companion.pattern!r}: {cause}"
                raise self.program.refusal(composed.last_step[name], message, name=name)
            self.attached[key], self._values[key] = composed.companions[key]


def output_tensors(
    statements: Sequence[str],
    sources: Mapping[str, Sharded],
    layout: Layout | None = None,
    reverse: bool = False,
) -> dict[str, TensorInfo]:
    """What the statements make when no target is named: unread sources, and bindings that are never read.

    `layout` is how they will be cut, which decides the shape that `fused_qkv_tp` gives. Raises `Refusal`.
    """
    cuts = partial(cuts_in_layout, layout) if layout else None
    return Conversion(statements, sources, reverse, target_cuts=cuts).outputs


def _unread(program: Program, sources: Mapping[str, Sharded]) -> tuple[list[str], dict[str, None]]:
    """The source keys that pass through, and the names whose last binding nothing reads."""
    touched: set[str] = set()
    made: dict[str, None] = {}
    for step in program.steps:
        touched.update(step.inputs)
        if step.inputs and step.outputs:
            touched.update(step.outputs)
            for name in step.inputs:
                made.pop(name, None)
            made.update(dict.fromkeys(step.outputs))
    return [key for key in sources if split_key(key)[0] not in touched], made


def _value(
    program: Program,
    composed: Composition,
    sources: Mapping[str, Sharded],
    key: str,
    wanted: Sharded | None = None,
) -> Value:
    """A target's value: its last binding, or else nothing if it was added, or else the source of its name."""
    name, suffix = split_key(key)
    try:
        weight = stored.weight if (stored := composed.carrier.attached.get(key)) else name
        if name in composed.bound:
            value = with_suffix(composed.bound[name], suffix, sources)
        elif key in composed.companions:
            value = composed.companions[key][1]
        elif weight in composed.bound:
            raise Clash(f"{weight!r} is bound to a tensor without such a companion", "missing_tensor")
        elif wanted and name in composed.added:
            value = Value(tuple(wanted.shape), wanted.dtype)
        elif key in sources:
            value = whole(key, tuple(sources[key].shape), sources[key].dtype)
            value = Value(value.shape, value.dtype) if weight in composed.removed else value
        else:
            hint = nearest(key, [*sources, *composed.bound])
            raise Clash(f"no statement makes it, and there is no source of that name{hint}", "missing_tensor")
        if wanted and tuple(wanted.shape) != value.shape:
            raise Clash(f"it is wanted as {list(wanted.shape)}, but comes out as {list(value.shape)}")
        if wanted and value.dtype not in (None, wanted.dtype):
            raise Clash(f"it is wanted as {wanted.dtype}, but comes out as {value.dtype}", "dtype_mismatch")
    except Clash as clash:
        message = f"target {key!r}: {clash}"
        if step := composed.last_step.get(name):
            raise program.refusal(step, message, clash.code, name) from None
        raise Refusal(message, clash.code) from None
    return value
