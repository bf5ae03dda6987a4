"""A weight's values as float32, some rows at a time, however it is stored."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from shardcheck.checkpoints.engine.streaming import read_range
from shardcheck.checkpoints.tensors.outputs import Output, permuted
from shardcheck.contract.errors import Refusal
from shardcheck.models.quantisation import Scheme
from shardcheck.tensors.arrays import to_torch
from shardcheck.tensors.boxes import Shape
from shardcheck.tensors.companions import Companion
from shardcheck.tensors.dtypes import NUMPY, Array

_BAND_ELEMENTS = 2**18


@dataclass(frozen=True)
class Weight:
    """As a matrix whose rows run over all its axes but the last."""

    name: str
    shape: Shape
    # It is among these, or the tensors that its scheme stores it as are.
    tensors: Mapping[str, Output]
    scheme: Scheme | None = None
    # It is read with its last two axes swapped.
    turned: bool = False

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
    def row_multiple(self) -> int:
        """Rows are read this many at a time, since so many share a scale or a packed word."""
        if not self.scheme or self.turned:
            return 1
        return math.lcm(*(each.ratio(0) for each in self.scheme.companions))

    def rows(self, rows: range) -> Array:
        if self.scheme is None:
            whole = self.tensors[self.name]
            return _floats(permuted(whole, self.order) if self.turned else whole, rows, self.columns)
        if self.scheme.codes is self.scheme.scales:
            return self._ggml_rows(self.scheme, rows)
        return self._dequantised(self.scheme, rows)

    def _ggml_rows(self, scheme: Scheme, rows: range) -> Array:
        import gguf

        blocks = _rows_of(self.tensors[self.name], rows, leading=len(self.shape) - 1)
        return np.asarray(gguf.dequantize(blocks, gguf.GGMLQuantizationType[scheme.kind]))

    def _dequantised(self, scheme: Scheme, rows: range) -> Array:
        import torch

        from shardcheck.reference.models.dequantising import dequantise

        def stored(companion: Companion) -> torch.Tensor:
            whole = self.tensors[companion.name(self.name)]
            if self.turned:
                return to_torch(_rows_of(whole, rows, leading=2))[None]
            if (axis := companion.following(0)) is None:
                return to_torch(_rows_of(whole, range(1), leading=0)[0, ...])
            ratio = companion.ratio(0)
            own = range(rows.start // ratio, -(-rows.stop // ratio))
            return (
                to_torch(_rows_of(permuted(whole, (1, 0)), own)).T if axis else to_torch(_rows_of(whole, own))
            )

        try:
            values = dequantise(scheme, (len(rows), self.columns), stored)
        except IndexError as error:
            raise Refusal(f"{self.name}: an input is in a group that has no scale", "corrupt_file") from error
        return (values[0].T if self.turned else values).numpy()


def bands(*weights: Weight) -> Iterator[range]:
    """The rows of weights of one shape, in runs of modest size."""
    multiple, columns = math.lcm(*(each.row_multiple for each in weights)), max(weights[0].columns, 1)
    total, step = (
        math.prod(weights[0].shape) // columns,
        -(-_BAND_ELEMENTS // (columns * multiple)) * multiple,
    )
    return (range(start, min(start + step, total)) for start in range(0, total, step))


def _rows_of(whole: Output, rows: range, leading: int = 1) -> Array:
    """Where its first `leading` axes count as one."""
    rest = whole.info.shape[leading:]
    bits = read_range(whole, rows.start * math.prod(rest), rows.stop * math.prod(rest))
    return bits.view(NUMPY[whole.info.dtype]).reshape(len(rows), *rest)


def _floats(whole: Output, rows: range, columns: int) -> Array:
    bits = read_range(whole, rows.start * columns, rows.stop * columns).reshape(len(rows), columns)
    if whole.info.dtype == "bfloat16":
        return np.left_shift(bits, 16, dtype=np.uint32).view(np.float32)
    return bits.view(NUMPY[whole.info.dtype]).astype(np.float32, copy=False)


def take_out(tables: Sequence[dict[str, Output]], weights: Iterable[Weight]) -> None:
    """Each side's weight leaves that side's table, once it is compared by its values."""
    for table, weight in zip(tables, weights, strict=True):
        for name in weight.stored_names:
            table.pop(name, None)
