"""The steps that make one tensor of an answer, from where each of its elements came from."""

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby, permutations
from typing import Any, NamedTuple

import numpy as np

from shardcheck.mappings.learning.guessing import Function
from shardcheck.mappings.learning.origins import PADDING, Origins
from shardcheck.tensors.boxes import Shape
from shardcheck.tensors.dtypes import Array

# A distance between elements, and how many steps of it are taken.
_Digit = tuple[int, int]
_MOST_FALLS = 3


class Unfit(Exception):
    """Statements cannot say what the converter did."""


class Node(NamedTuple):
    """A step and all that leads to it. Its `op` is one that `writing` can write, or `select`."""

    op: str
    of: tuple["Node", ...] = ()
    # What is the same in a model of any size, such as an axis.
    fixed: tuple[Any, ...] = ()
    sizes: tuple[float, ...] = ()

    def count(self) -> int:  # type: ignore[override]
        return 1 + len(self.sizes) + sum(each.count() for each in self.of)

    def walk(self) -> Iterator["Node"]:
        yield self
        for each in self.of:
            yield from each.walk()


class Fitter:
    def __init__(self, origins: Origins, functions: Mapping[int, Function]) -> None:
        self._origins, self._functions = origins, functions

    def fit(self, numbers: Array) -> Node:
        """Raises `Unfit`."""
        if (numbers < 0).all() or (numbers < PADDING).any():
            raise Unfit("has elements that are not the model's")
        for axis in range(numbers.ndim) if (numbers == PADDING).any() else ():
            if padded := self._padded(numbers, axis):
                return padded
        first, last = self._origins.owners(np.array([numbers[numbers >= 0].min(), numbers.max()])).tolist()
        return self._joined(numbers) if first < last else self._of_one(first, numbers)

    def _padded(self, numbers: Array, axis: int) -> Node | None:
        """The whole may be padded, or each of some equal chunks, as each rank's share of an expert is."""
        is_filled = _by_slice(numbers, axis).max(1) >= 0
        filled, size = np.flatnonzero(is_filled), is_filled.size
        runs = 1 + int(np.count_nonzero(np.diff(filled) > 1))
        is_even = not size % runs and (is_filled.reshape(runs, -1) == is_filled[: size // runs]).all()
        groups = runs if is_even else 1
        span = range(filled[0], filled[filled < size // groups][-1] + 1)
        if len(span) * groups == size:
            return None
        inner = self.fit(numbers.take(np.arange(size).reshape(groups, -1)[:, span].ravel(), axis))
        return Node("pad", (inner,), (axis,), (span.start, span.stop, size // groups, groups))

    def _joined(self, numbers: Array) -> Node:
        for axis, size in enumerate(numbers.shape):
            # Slices along the right axis differ in a source that they draw on. Padding goes with the last.
            labels = self._origins.owners(_by_slice(numbers, axis).max(1))
            labels = labels[np.maximum.accumulate(np.where(labels >= 0, np.arange(size), 0))]
            if (distinct := np.unique(labels).size) == 1:
                continue
            if distinct == size and numbers.ndim > 1:
                return Node("stack", tuple(self.fit(numbers.take(n, axis)) for n in range(size)), (axis,))
            return self._concat(numbers, axis, *in_turns(labels))
        raise Unfit("mixes tensors along no one axis")

    def _concat(self, numbers: Array, axis: int, groups: int, runs: Sequence[int]) -> Node:
        places = np.split(np.arange(numbers.shape[axis]).reshape(groups, -1), np.cumsum(runs)[:-1], axis=1)
        parts = tuple(self.fit(numbers.take(each.ravel(), axis)) for each in places)
        return Node("concat", parts, (axis,), (groups, max(runs)))

    def _of_one(self, owner: int, numbers: Array) -> Node:
        name = self._origins.names[owner]
        if (numbers < 0).any():
            raise Unfit("has padding among its elements")
        shape, offsets = self._origins.sources[name].shape, numbers - self._origins.starts[owner]
        if (node := _rearranged(Node("source", (), (name,)), shape, offsets)) is None:
            for axis in range(numbers.ndim):
                if repeated := self._repeated(numbers, axis):
                    return repeated
            for axis in range(numbers.ndim):
                if cut := _irregular(_by_slice(offsets, axis)[:, 0]):
                    return self._concat(numbers, axis, *cut)
            raise Unfit("has its elements in an order that no statement gives")
        if function := self._functions.get(owner):
            return Node("function", (node,), (function.name,), (function.constant,))
        return node

    def _repeated(self, numbers: Array, axis: int) -> Node | None:
        """Each of some chunks comes several times in a row, as a KV head does that ranks have in common."""
        line = _by_slice(numbers, axis)[:, 0]
        again = np.flatnonzero(line == line[0])
        if again.size < 2 or line.size % (again.size * again[1]):
            return None
        places = np.arange(line.size).reshape(-1, again.size, again[1])
        once = numbers.take(places[:, 0].ravel(), axis)
        if not np.array_equal(numbers, numbers.take(places[:, [0] * again.size].ravel(), axis)):
            return None
        return Node("repeat", (self.fit(once),), (axis,), (len(places), again.size))


def in_turns(labels: Array) -> tuple[int, list[int]]:
    """How many times the labels repeat, and the length of each run in one round."""
    runs = [(label, len([*run])) for label, run in groupby(labels.tolist())]
    distinct = len(dict(runs))
    one_round = runs[:distinct] if runs == runs[:distinct] * (len(runs) // distinct) else runs
    return len(runs) // len(one_round), [length for _, length in one_round]


def _by_slice(numbers: Array, axis: int) -> Array:
    return np.moveaxis(numbers, axis, 0).reshape(numbers.shape[axis], -1)


def _rearranged(node: Node, shape: Shape, offsets: Array) -> Node | None:
    """Some slices along each axis of one tensor, with their elements in a regular order."""
    box, positions = list(shape), offsets.ravel()
    if offsets.size != math.prod(shape):
        kept = [np.unique(each, return_inverse=True) for each in np.unravel_index(positions, shape)]
        box = [indices.size for indices, _ in kept]
        positions = np.ravel_multi_index([places for _, places in kept], box)
        for axis in reversed(range(len(shape))):
            if box[axis] < shape[axis]:
                is_dropped = box[axis] == 1 and len(box) > offsets.ndim
                node = Node("select", (node,), (axis, shape[axis], is_dropped), tuple(kept[axis][0].tolist()))
                box[axis : axis + is_dropped] = []
    digits = _digits(positions) if math.prod(box) == offsets.size else None
    return None if digits is None else _arranged(node, tuple(box), [*_by_axis(digits, box)], offsets.shape)


def _digits(positions: Array) -> list[_Digit] | None:
    """Outermost first, if the positions are those of a reshape and a permutation."""
    digits, rest = list[_Digit](), positions
    while rest.size > 1:
        steps = np.diff(rest)
        length = int(np.argmax(steps != steps[0])) + 1 if (steps != steps[0]).any() else rest.size
        digits.insert(0, (int(steps[0]), length))
        rest = rest[::length]
    stored = sorted(digits, reverse=True)
    if math.prod(length for _, length in digits) != positions.size or len({*stored}) < len(stored):
        return None
    made = np.arange(positions.size).reshape([length for _, length in stored])
    return digits if np.array_equal(made.transpose([*map(stored.index, digits)]).ravel(), positions) else None


def _by_axis(digits: list[_Digit], box: Sequence[int]) -> Iterator[tuple[int, _Digit]]:
    """Each digit, cut where the axes of the source end, with its axis. -1 stands for no one axis."""
    for step, length in digits:
        for axis in range(len(box)):
            unit = math.prod(box[axis + 1 :])
            if (low := max(step, unit)) < (high := min(step * length, unit * box[axis])):
                if low % step or high % low or step * length % high:
                    yield -1, (step, length)
                    break
                yield axis, (low, high // low)


def _arranged(node: Node, box: Shape, digits: list[tuple[int, _Digit]], wanted: Shape) -> Node:
    order = [axis for axis, _ in groupby(axis for axis, _ in digits)]
    if len({*order}) < len(order) or -1 in order:
        fine, moves = _finer([digit for _, digit in digits])
        node, box = Node("reshape", (node,), (), fine), fine
    else:
        for axis in order:
            if len(own := [digit for each, digit in digits if each == axis]) > 1:
                fine, moves = _finer(own)
                node = Node("reorder", (node,), (axis, moves), fine)
        # An axis of extent 1 may go anywhere: where it gives the wanted shape, or else where it was.
        fitting = [each for each in permutations(range(len(box))) if [a for a in each if box[a] > 1] == order]
        moves = next((each for each in fitting if tuple(box[a] for a in each) == wanted), fitting[0])
    if [*moves] != sorted(moves):
        node, box = Node("permute", (node,), (moves,)), tuple(box[axis] for axis in moves)
    return node if box == wanted else Node("reshape", (node,), (), wanted)


def _finer(digits: list[_Digit]) -> tuple[Shape, Shape]:
    """Their lengths in the source's order, and the permutation that gives the answer's."""
    stored = sorted(digits, reverse=True)
    return tuple(length for _, length in stored), tuple(map(stored.index, digits))


def _irregular(line: Array) -> tuple[int, list[int]] | None:
    """Groups, and runs in each that are more regular, as when only half of each head is permuted."""
    if _is_regular(line):
        return None
    for length in (n for n in range(2, line.size + 1) if line.size % n == 0):
        groups = line.reshape(-1, length)
        shifted = groups - groups[:, :1]
        if (shifted == shifted[0]).all() and (groups.max(1)[:-1] < groups.min(1)[1:]).all():
            ranks = groups[0].argsort().argsort()
            ends = [at for at in range(1, length) if np.ptp(ranks[:at]) == at - 1 and _is_regular(ranks[:at])]
            # Where it starts again, as when the queries, keys and values of all groups are brought together.
            falls = (np.flatnonzero(np.diff(ranks) < 0) + 1).tolist()
            cuts = [at for at in ends if _is_regular(ranks[at:])][-1:] or falls * (len(falls) <= _MOST_FALLS)
            if cuts := cuts or [at for at in ends if at > 1][-1:]:
                return len(groups), np.diff([0, *cuts, length]).tolist()
    return None


def _is_regular(line: Array) -> bool:
    return _digits(line.argsort().argsort()) is not None
