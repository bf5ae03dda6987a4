"""Running a program on lists of pieces instead of tensors."""

from collections.abc import Callable, Container, Mapping, Sequence

from shardcheck.contract.statements import Program, Sharded, Step
from shardcheck.contract.statements.keys import nearest
from shardcheck.contract.statements.steps import TRANSPOSED
from shardcheck.contract.statements.tables import STATE_SUFFIXES
from shardcheck.reference.transforms import fused, pieces, tracing
from shardcheck.reference.transforms.pieces import Clash, Value

# In all the values of a program together.
MAX_TOTAL_PIECES = 2**24

# Into how many parts a key's axis is cut, given the key's rank. None if there is no such key.
Cuts = Callable[[str, int, int], int | None]


def cuts_in_table(table: Mapping[str, Sharded]) -> Cuts:
    def cuts(key: str, axis: int, rank: int) -> int | None:
        if key not in table:
            return None
        return (
            len({box.offset[axis] for box in table[key].shards if len(box.offset) == rank and box.size}) or 1
        )

    return cuts


class Composition:
    """The last binding of every name, once the program has run. Raises `Refusal`."""

    def __init__(
        self,
        program: Program,
        sources: Mapping[str, Sharded],
        target_names: Container[str],
        target_cuts: Cuts,
    ) -> None:
        self.bound: dict[str, Value] = {}
        self.last_step: dict[str, Step] = {}
        self.added: set[str] = set()
        self.removed: set[str] = set()
        self._program, self._sources = program, sources
        self._source_cuts, self._target_cuts, self._target_names = (
            cuts_in_table(sources),
            target_cuts,
            target_names,
        )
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

    def _run(self, step: Step, position: int) -> Sequence[Value]:
        if step.op in ("add", "remove"):
            self.added.update(step.outputs)
            self.removed.update(step.inputs)
            return ()
        operands = [self.bound.get(name) or self._source(name) for name in step.inputs]
        value, name, axis = operands[0], step.inputs[0], step.axis
        if step.permutation is not None:
            order = step.permutation or tuple(range(len(value.shape)))[::-1]
            if len(order) != len(value.shape):
                raise Clash(f"{list(order)} does not permute the axes of {_shown(name, value)}", name=name)
            return (pieces.permute(value, order, self._program.spelling(step, order)),)
        if step.dtype:
            if value.dtype == "complex64":
                raise Clash(f"{name!r} is complex64, which {step.dtype} cannot hold", "dtype_mismatch", name)
            return (pieces.cast(value, step.dtype),)
        if axis is None:
            return operands
        _check_operands(step, operands, axis)
        if step.op == "concat":
            return (pieces.concat(operands, axis),)
        if step.op == "split":
            if value.shape[axis] % len(step.outputs):
                parts = f"{len(step.outputs)} equal parts along axis {axis}"
                raise Clash(f"{_shown(name, value)} does not split into {parts}", name=name)
            return pieces.split(value, axis, len(step.outputs))
        return fused.rearrange(step, operands, axis, *self._degrees(step, position, axis, len(value.shape)))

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
        ts = td = 1
        if trail := self._to_sources.get(position):
            ts = _degree(self._source_cuts, *tracing.follow(trail, axis, rank, self._sources, False), rank)
        if trail := self._to_targets.get(position):
            td = _degree(
                self._target_cuts, *tracing.follow(trail, axis, rank, self._target_names, True), rank
            )
        return ts, td


def _degree(cuts: Cuts, name: str, axis: int, rank: int) -> int:
    degrees = {degree for suffix in ("", *STATE_SUFFIXES) if (degree := cuts(name + suffix, axis, rank))}
    if len(degrees) > 1:
        message = f"{name!r} and its optimizer state differ in TP degree: {sorted(degrees)}"
        raise Clash(message, "invalid_statement", name)
    return degrees.pop() if degrees else 1


def _check_operands(step: Step, operands: Sequence[Value], axis: int) -> None:
    """They have the axis, and agree in all but their extent along it."""
    first, dtype = operands[0], None
    for name, value in zip(step.inputs, operands, strict=True):
        if axis >= len(value.shape):
            raise Clash(f"{_shown(name, value)} has no axis {axis}", name=name)
        if value.shape[:axis] != first.shape[:axis] or value.shape[axis + 1 :] != first.shape[axis + 1 :]:
            both = f"{_shown(step.inputs[0], first)} and {_shown(name, value)}"
            raise Clash(f"{both} cannot be joined along axis {axis}", name=name)
        dtype = dtype or value.dtype
        if value.dtype not in (None, dtype):
            raise Clash(f"{name!r} is {value.dtype}, but is joined to {dtype}", "dtype_mismatch", name)


def _shown(name: str, value: Value) -> str:
    return f"{name.replace(TRANSPOSED, '^T')!r} {list(value.shape)}"
