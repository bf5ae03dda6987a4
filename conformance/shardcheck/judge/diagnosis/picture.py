"""This draws a small map of the wrong elements, against the boundaries of the stored fragments."""

from collections.abc import Iterator

import numpy as np

from shardcheck.judge.diagnosis.scene import Piece
from shardcheck.tensors.dtypes import Array

_MOST_ROWS, _MOST_COLUMNS = 6, 24


def draw(piece: Piece) -> list[str]:
    """The rows and columns around the first wrong element. Leading dimensions are stacked as rows."""
    if piece.wrong.size < 2:
        return []
    columns = piece.wrong.shape[-1]
    wrong, places = piece.wrong.reshape(-1, columns), piece.places.reshape(-1, columns)
    owners = np.where(places < 0, -1, piece.holders[places] if piece.fragments else 0)
    first = np.argwhere(wrong)[0]
    window = tuple(map(_around, first.tolist(), wrong.shape, (_MOST_ROWS, _MOST_COLUMNS)))
    lines = list(_grid(wrong[window], owners[window]))
    legend = [
        "x wrong, . right",
        *["| - edges of fragments or padding"] * (len(np.unique(owners[window])) > 1),
    ]
    if wrong[window].shape != wrong.shape:
        legend.append(f"rows {window[0].start}:{window[0].stop}, columns {window[1].start}:{window[1].stop}")
    lines[0] += f"    ({'; '.join(legend)})"
    return [f"  {line}".rstrip() for line in lines]


def _around(index: int, size: int, most: int) -> slice:
    start = max(0, min(index - most // 3, size - most))
    return slice(start, min(start + most, size))


def _grid(wrong: Array, owners: Array) -> Iterator[str]:
    for row in range(len(wrong)):
        if row and (edges := owners[row] != owners[row - 1]).any():
            yield " ".join(np.where(edges, "-", " "))
        gaps = ["", *np.where(owners[row, 1:] != owners[row, :-1], "|", " ")]
        yield "".join(gap + mark for gap, mark in zip(gaps, np.where(wrong[row], "x", "."), strict=True))
