"""A case's tensors as small grids of characters, which the page colours in."""

import itertools
import math
import string
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from shardcheck.authoring.restating import Declaration
from shardcheck.contract.errors import Refusal, Unsupported
from shardcheck.corpus.case import Case
from shardcheck.layouts.fragments import Fragment, Target, parse
from shardcheck.layouts.grouping import copies, grouped
from shardcheck.layouts.positions import box_positions, padded_positions
from shardcheck.report.runs import Result
from shardcheck.tensors.boxes import Shape
from shardcheck.tensors.dtypes import Array, dtype_of

P = TypeVar("P", Fragment, Target)
# A letter stands for a piece. pictures.js knows these four too.
NOBODY, OVERLAP, PADDING, PLAIN = ".", "#", "_", " "
_MOST_ROWS, _MOST_COLUMNS, _MOST_TENSORS, _MOST_LABELS = 24, 32, 6, 12
_LARGEST = 2**20
_AS_STORED = "Drawn as stored. The implementation's own statements or output_dtype do not apply to this case."
_AS_DECLARED = "Drawn as it was asked, under the statements or output_dtype that the implementation declares."
_UNKNOWN = (
    "Drawn as stored. This report does not say whether the implementation declared its own statements or "
    "output_dtype. If it did, it was asked for other targets than these."
)


@dataclass(frozen=True)
class Grid:
    """A tensor with its leading dimensions folded into rows, or a window on one."""

    title: str
    rows: tuple[str, ...] = ()
    # Row and column, within `rows`.
    wrong: tuple[tuple[int, int], ...] = ()
    legend: tuple[tuple[str, str], ...] = ()
    note: str = ""


@dataclass(frozen=True)
class Panel:
    heading: str
    grids: tuple[Grid, ...] = ()
    note: str = ""


class Pictures:
    """Draws one case, for any number of results."""

    def __init__(self, case: Case, twin: Case | None = None) -> None:
        self._case, self._twin = case, twin
        self._request = case.request if isinstance(case.request, dict) else {}

    def as_asked(self, result: Result, declared: Declaration | None) -> tuple[str, list[Panel]]:
        """The statements and the pictures of what the implementation was really given."""
        asked, note = self, ""
        if self._case.operation == "reshard" and declared != Declaration():
            try:
                if declared is None:
                    note = _UNKNOWN
                else:
                    asked, note = Pictures(declared.restate(self._case, self._twin)), _AS_DECLARED
            except Unsupported:
                note = _AS_STORED
        return asked.statements, [Panel("", note=note)] * bool(note) + asked.panels(result.wrong_elements)

    @property
    def statements(self) -> str:
        lines = self._request.get("statements")
        if not isinstance(lines, list) or not lines:
            return ""
        return "\n".join(["# applied in reverse"] * bool(self._request.get("reverse")) + [*map(str, lines)])

    def panels(self, wrong_elements: Mapping[str, Sequence[int]]) -> list[Panel]:
        """`wrong_elements` is as in a report. Positions that are not in the case's tensors are left out."""
        wrong = {
            name: inside
            for name, tensor in self._case.tensors.items()
            if (inside := [position for position in wrong_elements.get(name, ()) if position < tensor.size])
        }
        return [*self._sides(wrong), self._answer(wrong)] if wrong else self._unmarked

    @cached_property
    def _unmarked(self) -> list[Panel]:
        files = ", ".join(self._case.inputs)
        note = f"No picture: this case has no tensors cut over ranks. Its input is {files}."
        if self._case.operation == "plan":
            note = "No picture: a plan's shards are not drawn. They are in the case's request.json."
        return self._sides({}) or [Panel("", note=note)]

    @cached_property
    def _targets(self) -> list[Target] | None:
        return self._parts("targets", Target)

    def _sides(self, wrong: Mapping[str, list[int]]) -> list[Panel]:
        """Wrong targets come first, and the sources follow the order of the targets that they make."""
        marks: dict[str, set[int]] = defaultdict(set)
        for target in self._targets or ():
            if target.payload_key in wrong and _fits(target.global_shape):
                places = padded_positions(target).ravel()[wrong[target.payload_key]]
                marks[target.logical_tensor_id].update(places[places >= 0].tolist())
        names = {target.logical_tensor_id for target in self._targets or ()}
        targets = sorted(names, key=lambda name: (not marks.get(name), name))
        origins = self._origins()
        sources = [source for name in targets for source in origins.get(name, [name])]
        panels = [
            _side("Source", self._parts("fragments", Fragment), sources, {}),
            _side("Target", self._targets, targets, marks),
        ]
        return [panel for panel in panels if panel]

    def _origins(self) -> dict[str, list[str]]:
        """The stored tensors that each output of the statements is made of."""
        origins: dict[str, list[str]] = {}
        for step in self._request.get("steps", ()):
            made_of = [source for name in step.get("inputs", ()) for source in origins.get(name, [name])]
            origins |= {name: [*dict.fromkeys(made_of)] for name in step.get("outputs", ())}
        return origins

    def _answer(self, wrong: Mapping[str, list[int]]) -> Panel:
        targets = {target.payload_key: target for target in self._targets or ()}
        grids = []
        for name, positions in itertools.islice(wrong.items(), _MOST_TENSORS):
            tensor = self._case.tensors[name]
            cells = np.full(tensor.shape, PLAIN)
            if name in targets:
                cells[...] = PADDING
                cells[targets[name].content.selector] = PLAIN
            grids.append(_grid(f"{name} {dtype_of(tensor)} {list(tensor.shape)}", cells, set(positions)))
        return Panel("Wrong tensors, as returned", tuple(grids), _more(len(wrong)))

    def _parts(self, key: str, kind: type[P]) -> list[P] | None:
        """None where the records are what is wrong with the case."""
        try:
            return [parse(record, kind) for record in self._request.get(key, ())]
        except (Refusal, TypeError):
            return None


def _side(
    heading: str,
    parts: Sequence[Fragment | Target] | None,
    order: Sequence[str],
    marks: Mapping[str, set[int]],
) -> Panel | None:
    if parts is None:
        return Panel(heading, note="Its records are malformed, so it cannot be drawn.")
    tensors = {
        same[0].logical_tensor_id: same for same in grouped(parts, lambda part: part.logical_tensor_id)
    }
    names = [name for name in dict.fromkeys([*order, *sorted(tensors)]) if name in tensors][:_MOST_TENSORS]
    grids = tuple(_layout(tensors[name], marks.get(name, set())) for name in names)
    return Panel(heading, grids, _more(len(tensors))) if grids else None


def _layout(parts: Sequence[Fragment | Target], wrong: set[int]) -> Grid:
    first = parts[0]
    title = f"{first.logical_tensor_id} {first.dtype} {list(first.global_shape)}"
    lettered = list(zip(itertools.cycle(string.ascii_letters), copies(parts), strict=False))
    if not _fits(first.global_shape):
        return Grid(title, legend=tuple(_legend(lettered)), note="too large to draw")
    cells = np.full(math.prod(first.global_shape), NOBODY)
    for letter, (part, *_) in lettered:
        if len(part.global_shape) == len(first.global_shape):
            held = box_positions(first.global_shape, part.box, part.flat_range)
            cells[held] = np.where(cells[held] == NOBODY, letter, OVERLAP)
    return _grid(title, cells.reshape(first.global_shape), wrong, tuple(_legend(lettered)))


def _legend(lettered: Sequence[tuple[str, Sequence[Any]]]) -> Iterator[tuple[str, str]]:
    for letter, holders in lettered[:_MOST_LABELS]:
        part = holders[0]
        flat = f" flat {part.flat_range[0]}:{part.flat_range[1]}" if part.flat_range else ""
        padded = ", padded" * any(part.padding.before + part.padding.after)
        yield letter, f"{part.box}{flat} on rank {', '.join(str(held.rank) for held in holders)}{padded}"
    if len(lettered) > _MOST_LABELS:
        yield PLAIN, f"and {len(lettered) - _MOST_LABELS} more pieces"


def _grid(title: str, cells: Array, wrong: set[int], legend: tuple[tuple[str, str], ...] = ()) -> Grid:
    """Where it does not all fit, the window is the one that holds the first wrong element."""
    if not cells.size:
        return Grid(title, legend=legend, note="no elements")
    folded = cells.reshape(-1, cells.shape[-1] if cells.ndim else 1)
    height, width = folded.shape
    row, column = divmod(min(wrong, default=0), width)
    top, left = row - row % _MOST_ROWS, column - column % _MOST_COLUMNS
    window = folded[top : top + _MOST_ROWS, left : left + _MOST_COLUMNS]
    rows, columns = window.shape
    shifted = ((position // width - top, position % width - left) for position in sorted(wrong))
    notes = ["leading dimensions folded into rows"] * (cells.ndim > 2)
    notes += [f"rows {top}:{top + rows} of {height}"] * (rows < height)
    notes += [f"columns {left}:{left + columns} of {width}"] * (columns < width)
    marks = tuple((y, x) for y, x in shifted if 0 <= y < rows and 0 <= x < columns)
    return Grid(title, tuple(map("".join, window.tolist())), marks, legend, "; ".join(notes))


def _fits(shape: Shape) -> bool:
    return math.prod(max(size, 1) for size in shape) <= _LARGEST


def _more(tensors: int) -> str:
    return f"And {tensors - _MOST_TENSORS} more tensors." if tensors > _MOST_TENSORS else ""
