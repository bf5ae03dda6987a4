"""Pairing tensors whose names differ by their content. First elements propose a pair, and all confirm it."""

import math
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from shardcheck.checkpoints.engine.pairing import side_by_side
from shardcheck.checkpoints.engine.streaming import read_range
from shardcheck.checkpoints.tensors.outputs import Output
from shardcheck.checkpoints.tensors.viewing import viewed
from shardcheck.compare.numbers import same_bits
from shardcheck.tensors import views
from shardcheck.tensors.views import View

_FIRST_ELEMENTS = 4
_CASTS = ("float16", "bfloat16", "float32")
# Tensors that start alike, such as fresh norms, are tried this many times.
_TRIES = 3


class Made(NamedTuple):
    """How one tensor is made from some of the other side's."""

    name: str
    # Each perhaps transposed and cast.
    parts: tuple[View, ...]
    axis: int
    is_stack: bool

    @property
    def view(self) -> View:
        return (views.stack if self.is_stack else views.concat)(self.parts, self.axis)


class Pairer:
    """With `changes`, a part may also be transposed or cast. `spare` names are taken last."""

    def __init__(self, wholes: Mapping[str, Output], spare: Collection[str], changes: bool) -> None:
        self._wholes, self._used, self._changes = wholes, {*spare}, changes
        self._by_dtype: dict[str, dict[bytes, list[View]]] = {}

    def made(self, name: str, whole: Output, is_known: Collection[str] = ()) -> Made | None:
        """`is_known` are names whose bytes are known to be this tensor's."""
        for made in self._proposals(name, whole) if math.prod(whole.info.shape) else ():
            is_rename = isinstance(made.view, views.Whole) and made.view.name in is_known
            if is_rename or _is_equal(viewed(name, made.view, self._wholes), whole):
                self._used.update(views.names_in(made.view))
                return made
        return None

    def _proposals(self, name: str, whole: Output) -> Iterator[Made]:
        shape = whole.info.shape
        alone = [each for each in self._starting(name, whole, 0) if each.shape == shape]
        yield from (Made(name, (each,), 0, False) for each in alone[:_TRIES])
        for axis, is_stack in ((axis, each) for axis in range(len(shape)) for each in (False, True)):
            others, parts, done = (*shape[:axis], *shape[axis + 1 :]), list[View](), 0
            while done < shape[axis]:
                fitting = [
                    each
                    for each in self._starting(name, whole, done * math.prod(shape[axis + 1 :]))
                    if others == (each.shape if is_stack else (*each.shape[:axis], *each.shape[axis + 1 :]))
                    if len(each.shape) == len(shape) - is_stack
                    and each.shape != shape
                    and each not in parts[-2:]
                ]
                if not fitting:
                    break
                parts.append(fitting[0])
                done += 1 if is_stack else fitting[0].shape[axis]
            if done == shape[axis]:
                yield Made(name, tuple(parts), axis, is_stack)

    def _starting(self, name: str, whole: Output, position: int) -> list[View]:
        """Those that start as the tensor goes on from there: unused ones, of the same layer, first."""
        if (dtype := whole.info.dtype) not in self._by_dtype:
            self._by_dtype[dtype] = defaultdict(list)
            for view in self._candidates(dtype):
                self._by_dtype[dtype][_first(viewed("", view, self._wholes), 0)].append(view)

        def rank(view: View) -> tuple[bool, ...]:
            own = views.first_name(view)
            return _layer(own) != _layer(name), own in self._used, not isinstance(view, views.Whole)

        return sorted(self._by_dtype[dtype].get(_first(whole, position), ()), key=rank)

    def _candidates(self, dtype: str) -> Iterator[View]:
        for name, each in self._wholes.items():
            is_cast = self._changes and dtype in _CASTS and each.info.dtype in _CASTS
            if math.prod(each.info.shape) and (each.info.dtype == dtype or is_cast):
                yield (view := views.cast(views.Whole(*each.info, name), dtype))
                if self._changes and len(view.shape) > 1:
                    yield views.permute(view, range(len(view.shape))[::-1])


def _layer(name: str) -> Sequence[str]:
    return re.findall(r"(?<![^._/])[0-9]+(?![^._/])", name)[:1]


def _first(whole: Output, position: int) -> bytes:
    stop = min(position + _FIRST_ELEMENTS, math.prod(whole.info.shape))
    return read_range(whole, position, stop).tobytes()


def _is_equal(a: Output, b: Output) -> bool:
    size, verdicts = math.prod(a.info.shape), set[bool]()
    # A look at the middle spares most wrong guesses their pass.
    if _first(a, size // 2) != _first(b, size // 2):
        return False
    side_by_side([(a, b)], lambda: lambda _, __, x, y: verdicts.add(same_bits(x, y)))
    return False not in verdicts
