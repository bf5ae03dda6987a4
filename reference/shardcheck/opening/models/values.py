"""A weight's values as float32, some rows at a time, however it is stored."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from shardcheck.checkpoints.engine.streaming import read_range
from shardcheck.checkpoints.tensors.outputs import Output, permuted
from shardcheck.contract.files import naming
from shardcheck.models.dequantising import Matrix, dequantise, groups_of, matrix_shape
from shardcheck.models.quantisation import Scheme
from shardcheck.tensors.boxes import Shape
from shardcheck.tensors.companions import Companion
from shardcheck.tensors.dtypes import Array, itemsize

_BAND_ELEMENTS = 2**19
_READ_AHEAD_BYTES = 2**21


@dataclass(frozen=True)
class Weight:
    """As a matrix whose rows run over all its axes but the last.

    `rows` keeps what it has read ahead for as long as the weight lives, and `read` does not.
    """

    name: str
    shape: Shape
    # It is among these, or the tensors that its scheme stores it as are.
    tensors: Mapping[str, Output]
    scheme: Scheme | None = None
    # It is read with its last two axes swapped.
    turned: bool = False
    _matrices: dict[str, Matrix] = field(default_factory=dict, init=False, compare=False)

    @property
    def dtype(self) -> str:
        """Or the kind of its quantisation."""
        return self.scheme.kind if self.scheme else self.tensors[self.name].info.dtype

    @property
    def stored_names(self) -> list[str]:
        return [each.name(self.name) for each in self.scheme.companions] if self.scheme else [self.name]

    @property
    def order(self) -> tuple[int, ...]:
        rank = len(self.shape)
        return (*range(rank - 2), rank - 1, rank - 2) if self.turned else tuple(range(rank))

    @property
    def columns(self) -> int:
        return self.shape[self.order[-1]] if self.shape else 1

    @property
    def height(self) -> int:
        return math.prod(self.shape) // max(self.columns, 1)

    def rows(self, rows: range) -> Array:
        if self.scheme:
            with naming(self.name):
                return dequantise(self.scheme, rows, self.columns, self._stored)
        if self.name not in self._matrices:
            whole = self.tensors[self.name]
            whole = permuted(whole, self.order) if self.turned else whole
            self._matrices[self.name] = _matrix(whole, (self.height, self.columns))
        return self._matrices[self.name].floats(0, rows)

    def read(self, bands: Iterable[range]) -> Iterator[Array]:
        return map(replace(self).rows, bands)

    def groups(self) -> Array | None:
        with naming(self.name):
            return groups_of(self.scheme, self.columns, self._stored) if self.scheme else None

    def input_factors(self) -> Array | None:
        found = self.scheme and self.scheme.input_factors and self._stored(self.scheme.input_factors)
        return found.floats().ravel() if found else None

    def _stored(self, companion: Companion) -> Matrix | None:
        if (name := companion.name(self.name)) not in self._matrices and name in self.tensors:
            self._matrices[name] = _matrix(self.tensors[name], matrix_shape(self.tensors[name].info.shape))
        return self._matrices.get(name)


def bands(*weights: Weight) -> Iterator[range]:
    """The rows of weights of one shape, in runs of modest size."""
    total, columns = weights[0].height, max(weights[0].columns, 1)
    multiple = math.lcm(*(each.scheme.row_multiple(total) for each in weights if each.scheme))
    step = -(-_BAND_ELEMENTS // (columns * multiple)) * multiple
    return (range(start, min(start + step, total)) for start in range(0, total, step))


def _matrix(whole: Output, shape: tuple[int, int]) -> Matrix:
    """Each read costs time of its own, and one of some columns passes over all the tensor."""
    size, ahead = itemsize(whole.info.dtype), dict[int, tuple[range, Array]]()

    def part(axis: int, at: range) -> Array:
        start, stop, across = at.start, min(at.stop, shape[axis]), shape[1 - axis]
        held, bits = ahead.get(axis) or (range(-1, -1), np.empty(0))
        if not held.start <= start <= stop <= held.stop:
            count = max(stop - start, _READ_AHEAD_BYTES * (8 if axis else 1) // max(size * across, 1))
            held = range(start, min(start + count, shape[axis]))
            source = permuted(whole, (1, 0)) if axis else whole
            bits = read_range(source, held.start * across, held.stop * across).reshape(len(held), across)
            ahead[axis] = held, bits
        bits = bits[start - held.start : stop - held.start]
        return bits.T if axis else bits

    return Matrix(whole.info.dtype, part)


def take_out(tables: Sequence[dict[str, Output]], weights: Iterable[Weight]) -> None:
    """Each side's weight leaves that side's table, once it is compared by its values."""
    for table, weight in zip(tables, weights, strict=True):
        for name in weight.stored_names:
            table.pop(name, None)
