"""A case as text."""

import itertools
import math
import string
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from shardcheck.contract.errors import Refusal
from shardcheck.corpus.case import Case
from shardcheck.forms.conversion import OPERATION, Side, conversion_of
from shardcheck.forms.form import Form
from shardcheck.layouts.fragments import Fragment, Part, Target, parse
from shardcheck.layouts.grouping import copies
from shardcheck.layouts.positions import box_positions
from shardcheck.report.modules import module_of

_MOST_ROWS, _MOST_COLUMNS = 16, 48
_DEFECTS = {
    "missing_tensors": "the tensors {match} are left out",
    "missing_ranks": "the files of ranks {ranks} are left out",
    "short_tensors": "the last row of {match} is left out",
    "stale_ranks": "ranks {ranks} have the optimizer state of an earlier step",
}


def draw_case(case: Case) -> Iterator[str]:
    yield f"{case.id} ({case.operation}, {case.grade})"
    yield case.purpose
    yield f"features: {', '.join(case.features) or 'none'}"
    if case.operation == OPERATION:
        yield from _model_case(case)
        return
    yield f"inputs:   {', '.join(case.inputs)}"
    if case.codes:
        yield _refusal(case)
    else:
        yield f"expected: {', '.join([f'{len(case.tensors)} tensors'] * bool(case.tensors) + [*case.facts])}"
    request = case.request
    yield from _side("source", request.get("fragments"), Fragment)
    if isinstance(statements := request.get("statements"), list) and statements:
        yield from ["", "statements" + " (in reverse)" * bool(request.get("reverse"))]
        yield from (f"  {statement}".rstrip() for statement in statements)
    yield from _side("target", request.get("targets"), Target)


def model_facts(case: Case) -> dict[str, str]:
    """Of a model case, without making its tensors. Empty for any other."""
    if case.operation != OPERATION:
        return {}
    request = case.request
    facts = {key: str(Form.of(request[key])) for key in ("source_form", "target_form")}
    if defect := case.deferred.get("defect"):
        facts["defect"] = _DEFECTS.get(defect["kind"], "{kind}").format_map(defaultdict(str, defect))
    return {"model": request["model_name"], **facts}


def _refusal(case: Case) -> str:
    return f"expected: a refusal ({' or '.join(case.codes)}); its valid twin is {case.twin}"


def _model_case(case: Case) -> Iterator[str]:
    facts = model_facts(case)
    try:
        conversion = conversion_of(case.request)
    except Refusal as refusal:
        yield f"the model cannot be drawn: {refusal}"
        return
    model = conversion.source.model
    yield f"model:    {facts['model']} ({model.config.get('model_type')}), {len(model.tensors)} tensors"
    yield from (f"tied:     {name} is {stored}" for name, stored in model.ties.items())
    sides = {"source": conversion.source, "target": conversion.target}
    for title, side in sides.items():
        count = len(side.holding.ranks)
        yield f"{title}:   {side.form}" + f", on {count} ranks" * (count > 1)
    if "defect" in facts:
        yield f"defect:   {facts['defect']}"
    wanted = "the same logits, in an engine" if case.needs_engine else "the same model, in the target's form"
    yield _refusal(case) if case.codes else f"expected: {wanted}"
    for title, side in sides.items():
        if lines := [*_holding(side)]:
            before = ", before the defect" * (title == "source" and "defect" in facts)
            yield from ["", f"{title} {side.form}{before}", *lines]


def _holding(side: Side) -> Iterator[str]:
    """A line for each module and shape, with how many such tensors a rank has."""
    ranks: dict[str, dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
    for rank, held in enumerate(side.holding.ranks):
        kinds = Counter((module_of(name), view.dtype, view.shape) for name, view in held.items())
        for (module, dtype, shape), count in kinds.items():
            ranks[module][f"{count} x " * (count > 1) + f"{dtype} {list(shape)}"].append(rank)
    width = max(map(len, ranks), default=0)
    for module, shapes in ranks.items():
        for number, (kind, holders) in enumerate(shapes.items()):
            where = f" on rank {', '.join(map(str, holders))}" * (len(side.holding.ranks) > 1)
            yield f"  {'' if number else module:{width}}  {kind}{where}"


def _side(title: str, records: Any, kind: type[Fragment] | type[Target]) -> Iterator[str]:
    tensors = defaultdict(list)
    try:
        for part in (parse(record, kind) for record in records or ()):
            tensors[part.logical_tensor_id].append(part)
    except (Refusal, TypeError) as error:
        yield from ["", f"the {title} cannot be drawn: {error}"]
        return
    for name, parts in sorted(tensors.items()):
        yield from ["", f"{title} {name} {parts[0].dtype} {list(parts[0].global_shape)}"]
        yield from _tensor(parts)


def _tensor(parts: Sequence[Any]) -> Iterator[str]:
    """A letter for each distinct piece, '.' where there is none and '#' where two meet."""
    lettered = list(zip(itertools.cycle(string.ascii_letters), copies(parts), strict=False))
    legend = [f"{letter} = {_label(holders)}" for letter, holders in lettered]
    picture = _picture(parts[0].global_shape, [(letter, holders[0]) for letter, holders in lettered])
    width = max(map(len, picture), default=0)
    for left, right in itertools.zip_longest(picture, legend, fillvalue=""):
        yield f"  {left:{width}}   {right}".rstrip()


def _label(holders: Sequence[Any]) -> str:
    part = holders[0]
    flat = f" flat {part.flat_range[0]}:{part.flat_range[1]}" if part.flat_range else ""
    before, after = part.padding.before, part.padding.after
    padding = f", padded {list(before)} before and {list(after)} after" if any(before + after) else ""
    return f"{part.box}{flat} on rank {', '.join(str(holder.rank) for holder in holders)}{padding}"


def _picture(shape: tuple[int, ...], pieces: Sequence[tuple[str, Part]]) -> list[str]:
    if not 0 < math.prod(shape) <= 2**20:
        return []
    cells = np.full(math.prod(shape), ".")
    for letter, part in pieces:
        if len(part.global_shape) == len(shape):
            held = box_positions(shape, part.box, part.flat_range)
            cells[held] = np.where(cells[held] == ".", letter, "#")
    rows = cells.reshape(-1, shape[-1] if shape else 1)
    lines = [" ".join(row[:_MOST_COLUMNS]) + " ..." * (len(row) > _MOST_COLUMNS) for row in rows[:_MOST_ROWS]]
    return lines + [f"({len(rows) - _MOST_ROWS} more rows)"] * (len(rows) > _MOST_ROWS)
