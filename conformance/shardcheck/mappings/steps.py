"""One statement, once its sizes are numbers: views of its outputs, from those of its operands."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from shardcheck.contract.errors import Refusal
from shardcheck.contract.text import suggestion
from shardcheck.mappings.files import SPANS
from shardcheck.statements.forms import form_of
from shardcheck.statements.operands import Clash, Operand, check_piece_count, operand
from shardcheck.statements.step_views import views_of
from shardcheck.statements.steps import Step
from shardcheck.statements.syntax import ATTRIBUTES, Attribute, Name, Statement
from shardcheck.tensors import functions, views
from shardcheck.tensors.dtypes import FLOATS, Array
from shardcheck.tensors.views import View


def moved(
    operands: Mapping[str, View],
    names: Sequence[str],
    count: int,
    macro: str | None,
    sizes: Mapping[str, Any],
) -> list[View]:
    """`count` outputs, from the operands of these `names`. Raises `Refusal` or `Clash`."""
    given, sizes = [operands[name] for name in names], dict(sizes)
    if "factors" in sizes:
        if (len(given), count, macro) != (1, 1, None) or sizes.keys() != {"factors", "permute", "axis"}:
            raise Refusal("factors goes from one name to one, with permute and axis")
        return [_reordered(names[0], given[0], **sizes)]
    if "repeat" in sizes:
        if (len(given), count, macro) != (1, 1, None) or sizes.keys() - {"groups"} != {"repeat", "axis"}:
            raise Refusal("repeat goes from one name to one, with axis and perhaps groups")
        return [_repeated(names[0], given[0], **sizes)]
    if {"pad", "groups"} <= sizes.keys() and len(given) == count == 1:
        chunks = _chunks(names[0], given[0], sizes.get("axis"), sizes.pop("groups"))
        padded = [moved({names[0]: each}, names, 1, macro, sizes)[0] for each in chunks]
        return [views.concat(padded, sizes["axis"])]
    if "sizes" in sizes or "groups" in sizes:
        _resolve_parts(names, given, count, sizes)
    if "stack" not in sizes and "unstack" not in sizes:
        sizes.pop("count", None)
    attributes = {key: Attribute(_text(key, value), 1) for key, value in sizes.items()}
    statement = Statement("", (Name("a", 1),), (Name("b", 1),), macro, attributes)
    try:
        op, fields = form_of(statement, len(names), count, reverse=False)
    except Refusal as refusal:
        raise Refusal(refusal.message.partition(": ")[2]) from refusal
    step = Step(op, tuple(names), ("",) * count, 0, **fields)
    degrees = (step.source_degree or 1, step.target_degree or 1) if macro else None
    if macro == "fused_qkv":
        degrees = (sizes["num_key_value_groups"],) * 2
    standing = [operand(step, index, each.shape, each.dtype) for index, each in enumerate(given)]
    return [_of_operands(view, given) for view in views_of(step, standing, degrees)]


def changed(view: View, key: str, value: Any) -> View:
    """By one of `files.OF_VALUES`. Raises `Refusal`."""
    choices = {"dtype": FLOATS, "function": tuple(functions.INEXACT)}.get(key)
    if choices and value not in choices:
        hint = suggestion(str(value), choices) or f"; it must be one of {', '.join(choices)}"
        raise Refusal(f"{key} is {value!r:.40}{hint}")
    if not (choices or (type(value) in (int, float) and abs(value) < 1e38)):
        raise Refusal(f"{key} is {value!r:.40}, which is not a finite number")
    if view.dtype not in FLOATS and (key != "dtype" or "int" not in view.dtype):
        raise Refusal(f"{key} is for floats, and {views.first_name(view)} is {view.dtype}")
    if key == "dtype":
        return views.cast(view, value)
    function, constant = (value, 0) if choices else (key, value)
    if _is_padded(view) and functions.applied(np.zeros(1, np.float32), function, constant).view(np.uint32):
        raise Refusal(f"{key} would change the zeros of a pad; apply it first, and pad on a later line")
    return views.Apply(view.shape, view.dtype, view, function, constant)


def _is_padded(view: View) -> bool:
    return isinstance(view, views.Zeros) or any(map(_is_padded, views.operands_of(view)))


def _text(key: str, value: Any) -> str:
    """As a plain statement has it."""
    if ATTRIBUTES[key] == "integer" and not (isinstance(value, int) and value >= 0):
        raise Refusal(f"{key} is {value!r:.40}, which is not a number from 0 up")
    return ":".join(map(str, value)) if key in SPANS and isinstance(value, list) else str(value)


def _of_operands(view: View, operands: Sequence[View]) -> View:
    if isinstance(view, Operand):
        return operands[view.index]
    if isinstance(view, views.Derived):
        return replace(view, of=_of_operands(view.of, operands))
    if isinstance(view, views.Joined):
        return replace(view, parts=tuple(_of_operands(part, operands) for part in view.parts))
    return view


def _extent(name: str, view: View, axis: Any) -> int:
    if not (isinstance(axis, int) and 0 <= axis < len(view.shape)):
        raise Clash(f"{name!r} {list(view.shape)} has no axis {axis}")
    return view.shape[axis]


def _resolve_parts(names: Sequence[str], given: Sequence[View], count: int, sizes: dict[str, Any]) -> None:
    """Works out a size of -1, and restates `groups` as the runs of an interleave."""
    extents = [_extent(name, view, sizes.get("axis")) for name, view in zip(names, given, strict=True)]
    if isinstance(parts := sizes.get("sizes"), list) and parts.count(-1) == 1:
        sizes["sizes"] = [sum(extents) - sum(parts) - 1 if size == -1 else size for size in parts]
    if "groups" in sizes:
        groups = sizes.pop("groups")
        parts = sizes.pop("sizes", extents if len(given) > 1 else [extents[0] / count] * count)
        fits = (
            isinstance(groups, int) and groups > 0 and isinstance(parts, list) and sum(parts) == sum(extents)
        )
        if not fits or any(size % groups for size in parts):
            shapes = ", ".join(f"{name!r} {list(v.shape)}" for name, v in zip(names, given, strict=True))
            raise Clash(f"{shapes}: parts of {parts} along axis {sizes['axis']} do not make {groups} groups")
        sizes["interleave"] = [int(size // groups) for size in parts]


def _chunks(name: str, view: View, axis: Any, groups: Any) -> list[View]:
    if not (isinstance(groups, int) and groups > 0) or _extent(name, view, axis) % groups:
        raise Clash(f"axis {axis} of {name!r} {list(view.shape)} does not make {groups} groups")
    check_piece_count(groups)
    return [views.share(view, axis, n, groups) for n in range(groups)]


def _repeated(name: str, view: View, repeat: Any, axis: Any, groups: Any = 1) -> View:
    chunks = _chunks(name, view, axis, groups)
    if not (isinstance(repeat, int) and repeat > 0):
        raise Refusal(f"repeat is {repeat!r:.40}, which is not a number from 1 up")
    check_piece_count(groups * repeat)
    return view if repeat == 1 else views.concat([each for each in chunks for _ in range(repeat)], axis)


def _reordered(name: str, view: View, factors: Any, permute: Any, axis: Any) -> View:
    """Sees the axis as finer ones, permutes those, and joins them again."""
    extent = _extent(name, view, axis)
    if not (isinstance(factors, list) and factors.count(-1) < 2 and all(n > 0 or n == -1 for n in factors)):
        raise Refusal(f"factors is {factors!r:.60}, not a list of sizes with -1 at most once")
    sizes = [extent // -math.prod(factors) if size == -1 else size for size in factors]
    if math.prod(sizes) != extent:
        raise Clash(f"axis {axis} of {name!r} {list(view.shape)} is not a product of {factors}")
    if not isinstance(permute, list) or sorted(permute) != [*range(len(sizes))]:
        raise Refusal(f"permute is {permute!r:.60}, and must name each of the {len(sizes)} factors once")
    order = np.arange(extent).reshape(sizes).transpose(permute)
    # A short last factor, such as the 2 of RoPE, makes fewer pieces as an interleave.
    if order.ndim > 1 and order.shape[-1] < order.shape[-2] and permute[-1] != len(sizes) - 1:
        return views.interleave([_rows(view, axis, order[..., n]) for n in range(order.shape[-1])], axis)
    return _rows(view, axis, order)


def _rows(view: View, axis: int, order: Array) -> View:
    """The slices in this order, whose last axis has even steps."""
    check_piece_count(math.prod(order.shape[:-1]))
    runs = order.reshape(-1, order.shape[-1])
    step = int(runs[0, 1] - runs[0, 0]) if runs.shape[1] > 1 else 1
    return views.concat([views.cut(view, axis, int(run[0]), int(run[-1]) + 1, step) for run in runs], axis)
