"""The planner's public face: targets by key, and boxes of them."""

from collections.abc import Mapping, Sequence

from shardcheck.contract.boxes import Box, TensorInfo
from shardcheck.contract.errors import Refusal
from shardcheck.contract.layout import Layout
from shardcheck.contract.statements import Program, Sharded, expand
from shardcheck.contract.statements.keys import nearest
from shardcheck.contract.statements.tables import SUFFIXES, cuts_in_layout, split_key
from shardcheck.reference.transforms.composing import Composition, cuts_in_table
from shardcheck.reference.transforms.optimizer import with_suffix
from shardcheck.reference.transforms.pieces import Clash, Entry, Value, clip, whole


class Planner:
    """Checks statements against both tables, and then plans any box of any target. Raises `Refusal`."""

    def __init__(
        self,
        statements: Sequence[str],
        sources: Mapping[str, Sharded],
        targets: Mapping[str, Sharded],
        reverse: bool = False,
    ) -> None:
        program = expand(statements, sources, targets, reverse)
        composed = Composition(
            program, sources, {split_key(key)[0] for key in targets}, cuts_in_table(targets)
        )
        self._values = {
            key: _value(program, composed, sources, key, wanted) for key, wanted in targets.items()
        }

    def plan(self, key: str, box: Box | None = None) -> list[Entry]:
        """For a box, or the whole target. No two entries write one element; what none writes is zero."""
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


def output_tensors(
    statements: Sequence[str],
    sources: Mapping[str, Sharded],
    layout: Layout | None = None,
    reverse: bool = False,
) -> dict[str, TensorInfo]:
    """What the statements make when no target is named: unread sources, and bindings that are never read.

    `layout` is how they will be cut, which decides the shape that `fused_qkv_tp` gives. Raises `Refusal`.
    """
    program = expand(statements, sources, None, reverse)
    kept, made = _unread(program, sources)

    def cuts(key: str, axis: int, rank: int) -> int | None:
        return cuts_in_layout(layout, key, axis, rank) if layout and key in made else None

    composed = Composition(program, sources, made, cuts)
    outputs = {key: TensorInfo(tuple(sources[key].shape), sources[key].dtype) for key in kept}
    for name in made:
        origins = {piece.source for piece in composed.bound[name].pieces}
        for suffix in ("", *SUFFIXES):
            if any(origin + suffix in sources for origin in origins) or not (origins or suffix):
                value = _value(program, composed, sources, name + suffix)
                if value.dtype:
                    outputs[name + suffix] = TensorInfo(value.shape, value.dtype)
    return outputs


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
        if name in composed.bound:
            value = with_suffix(composed.bound[name], suffix, sources)
        elif wanted and name in composed.added:
            value = Value(tuple(wanted.shape), wanted.dtype)
        elif key in sources:
            value = whole(key, tuple(sources[key].shape), sources[key].dtype)
            value = Value(value.shape, value.dtype) if name in composed.removed else value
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
