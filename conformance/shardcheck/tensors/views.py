"""Views: the one description of how a tensor is made from pieces of others.

Forms are written in views, and the reference compiles statements to them. A view only describes. The oracle
evaluates it eagerly, and the reference traces where each piece comes from.
Make views with the functions here, which work out shapes and drop steps that do nothing.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from shardcheck.contract.errors import Refusal
from shardcheck.tensors.boxes import Shape


@dataclass(frozen=True, slots=True)
class View:
    shape: Shape
    dtype: str


@dataclass(frozen=True, slots=True)
class Whole(View):
    """One of the model's tensors."""

    name: str


@dataclass(frozen=True, slots=True)
class Zeros(View):
    """Padding."""


@dataclass(frozen=True, slots=True)
class Derived(View):
    of: View


@dataclass(frozen=True, slots=True)
class Cut(Derived):
    axis: int
    kept: range


@dataclass(frozen=True, slots=True)
class Pick(Derived):
    """One slice, without the axis."""

    axis: int
    index: int


@dataclass(frozen=True, slots=True)
class Permute(Derived):
    order: tuple[int, ...]


@dataclass(frozen=True, slots=True)
class Reshape(Derived):
    pass


@dataclass(frozen=True, slots=True)
class Cast(Derived):
    """A statement may round. A form casts only to a dtype that has every one of its values."""


@dataclass(frozen=True, slots=True)
class Apply(Derived):
    """One of `tensors.functions`, on each element. A form has "add" or "-exp", around a whole view."""

    function: str
    constant: float


@dataclass(frozen=True, slots=True)
class Joined(View):
    parts: tuple[View, ...]
    axis: int


@dataclass(frozen=True, slots=True)
class Concat(Joined):
    pass


@dataclass(frozen=True, slots=True)
class Stack(Joined):
    pass


@dataclass(frozen=True, slots=True)
class Interleave(Joined):
    """The first slice of each part, then the second of each, and so on."""


def cut(view: View, axis: int, start: int, stop: int | None = None, step: int = 1) -> View:
    kept = range(view.shape[axis])[start:stop:step]
    if len(kept) == view.shape[axis]:
        return view
    return Cut(_resized(view.shape, axis, len(kept)), view.dtype, view, axis, kept)


def share(view: View, axis: int, index: int, count: int) -> View:
    """One of `count` equal parts."""
    size, spare = divmod(view.shape[axis], count)
    if spare:
        raise Refusal(
            f"{first_name(view)}: {view.shape[axis]} along axis {axis} does not divide among {count} ranks",
            "shape_mismatch",
        )
    return cut(view, axis, index * size, (index + 1) * size)


def pick(view: View, index: int, axis: int = 0) -> View:
    if isinstance(view, Stack) and view.axis == axis:
        return view.parts[index]
    return Pick(view.shape[:axis] + view.shape[axis + 1 :], view.dtype, view, axis, index)


def permute(view: View, order: Sequence[int]) -> View:
    if list(order) == sorted(order):
        return view
    return Permute(tuple(view.shape[axis] for axis in order), view.dtype, view, tuple(order))


def transpose(view: View) -> View:
    """Swaps the last two axes."""
    rank = len(view.shape)
    return permute(view, (*range(rank - 2), rank - 1, rank - 2))


def reshape(view: View, shape: Shape) -> View:
    if math.prod(shape) != math.prod(view.shape):
        raise ValueError(f"{view.shape} cannot become {shape}")
    return view if shape == view.shape else Reshape(shape, view.dtype, view)


def cast(view: View, dtype: str) -> View:
    return view if dtype == view.dtype else Cast(view.shape, dtype, view)


def concat(parts: Sequence[View], axis: int = 0) -> View:
    if len(parts) == 1:
        return parts[0]
    shape = _resized(parts[0].shape, axis, sum(part.shape[axis] for part in parts))
    return Concat(shape, parts[0].dtype, tuple(parts), axis)


def stack(parts: Sequence[View], axis: int = 0) -> View:
    shape = parts[0].shape
    return Stack((*shape[:axis], len(parts), *shape[axis:]), parts[0].dtype, tuple(parts), axis)


def interleave(parts: Sequence[View], axis: int = 0) -> View:
    shape = _resized(parts[0].shape, axis, len(parts) * parts[0].shape[axis])
    return Interleave(shape, parts[0].dtype, tuple(parts), axis)


def pad(view: View, axis: int, size: int, start: int = 0) -> View:
    """Zeros ahead of it up to `start`, and after it up to `size`."""
    widths = start, size - start - view.shape[axis]
    before, after = ([Zeros(_resized(view.shape, axis, n), view.dtype)] if n else [] for n in widths)
    return concat([*before, view, *after], axis)


def operands_of(view: View) -> Sequence[View]:
    return (view.of,) if isinstance(view, Derived) else view.parts if isinstance(view, Joined) else ()


def names_in(view: View) -> Iterator[str]:
    """The model's tensors that it is made from, in order and with repeats."""
    if isinstance(view, Whole):
        yield view.name
    elif isinstance(view, Derived):
        yield from names_in(view.of)
    elif isinstance(view, Joined):
        for part in view.parts:
            yield from names_in(part)


def first_name(view: View) -> str:
    return next(names_in(view), "padding")


def _resized(shape: Shape, axis: int, size: int) -> Shape:
    return (*shape[:axis], size, *shape[axis + 1 :])
