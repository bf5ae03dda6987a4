"""From the value of a weight to that of one of its keys: the weight itself, or its optimizer state."""

from collections.abc import Mapping

from msgspec.structs import replace

from shardcheck.reference.transforms.pieces import Value, source_of, whole
from shardcheck.statements import Sharded
from shardcheck.statements.operands import Clash
from shardcheck.statements.tables import COUNTER_SUFFIXES, STATE_SUFFIXES
from shardcheck.tensors.dtypes import NUMPY
from shardcheck.tensors.views import Whole


def with_suffix(value: Value, suffix: str, sources: Mapping[str, Sharded]) -> Value:
    """Its pieces name whole keys. State moves as its weight does, but keeps its own dtype."""
    names = list(dict.fromkeys(map(source_of, value.pieces)))
    for name in names:
        if name + suffix not in sources:
            raise Clash(f"it needs the source {name + suffix!r}", "missing_tensor")
    if not suffix:
        return value
    if not names:
        return Value(value.shape, None)
    first = sources[names[0] + suffix]
    if suffix in COUNTER_SUFFIXES:
        return whole(names[0] + suffix, tuple(first.shape), first.dtype)
    for name in names:
        state = sources[name + suffix]
        weight = next(sources[name + each] for each in ("", *STATE_SUFFIXES) if name + each in sources)
        if tuple(state.shape) != tuple(weight.shape):
            raise Clash(f"{name + suffix!r} is {list(state.shape)}, but {name!r} is {list(weight.shape)}")
        if state.dtype != first.dtype:
            raise Clash(f"it joins {first.dtype} to {state.dtype}", "dtype_mismatch")
    pieces = [
        replace(
            piece,
            origin=Whole(piece.origin.shape, first.dtype, source_of(piece) + suffix),
            operations=tuple(op for op in piece.operations if op not in NUMPY),
        )
        for piece in value.pieces
    ]
    return Value(value.shape, first.dtype, tuple(pieces))
