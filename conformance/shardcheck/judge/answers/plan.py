"""Many plans are right, so a plan is judged by running it on the case's data."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from shardcheck.corpus.case import Case
from shardcheck.judge.outcome import NoAnswer, WrongAnswer
from shardcheck.layouts.fragments import parse
from shardcheck.statements.plans import DATA_FILE, RESHAPE, PlanDocument, PlanEntry, Query, Slice
from shardcheck.statements.tables import split_key
from shardcheck.tensors import tensorfile
from shardcheck.tensors.boxes import Box
from shardcheck.tensors.dtypes import NUMPY, Array, dtype_of


class _Facts(msgspec.Struct):
    plans: dict[str, list[PlanEntry]]


def read(case: Case, output: Path, facts: Mapping[str, Any]) -> dict[str, Array]:
    try:
        plans = msgspec.convert(facts, _Facts).plans
    except msgspec.ValidationError as error:
        raise NoAnswer(f"said ok, but its facts are not plans: {error}") from error
    request, data = case.request, tensorfile.decode(case.inputs[DATA_FILE])
    document = parse(request, PlanDocument)
    if unasked := plans.keys() - {query.id for query in document.queries}:
        raise WrongAnswer(f"there is a plan for {min(unasked)!r}, which is not a query's id")
    added = {step["outputs"][0] for step in request.get("steps", ()) if step["op"] == "add"}
    # Padding has no source. If anything else is left unwritten, its values show it.
    pads = any(step["op"] == "pad" for step in request.get("steps", ()))
    tensors = {}
    for query in document.queries:
        if query.id not in plans:
            raise WrongAnswer(f"there is no plan for {query.id!r}")
        result = np.zeros(query.extent, NUMPY[document.target_tensors[query.key].dtype])
        writes = _execute(query, plans[query.id], data, result)
        # Nothing is to be written to a target that was added with no source.
        due = int(split_key(query.key)[0] not in added or bool(plans[query.id]))
        if pads:
            writes[writes == 0] = due
        if (writes != due).any():
            local = tuple(np.argwhere(writes != due)[0])
            element = [int(index + start) for index, start in zip(local, query.offset, strict=True)]
            how_often = f"{writes[local]} times" if writes[local] else "never"
            raise WrongAnswer(
                f"the plan for {query.id!r} writes element {element} of {query.key!r} {how_often}"
            )
        tensors[query.id] = result
    return tensors


def _execute(query: Query, plan: Sequence[PlanEntry], data: Mapping[str, Array], result: Array) -> Array:
    """Fills `result`, and returns how often each of its elements was written."""
    writes = np.zeros(query.extent, int)
    for number, entry in enumerate(plan):
        where = f"entry {number} of the plan for {query.id!r}"
        if entry.target.key != query.key:
            raise WrongAnswer(f"{where} writes to {entry.target.key!r}")
        if entry.source.key not in data:
            raise WrongAnswer(f"{where} reads {entry.source.key!r}, which is not a source")
        if 0 in entry.source.extent and 0 in entry.target.extent:
            continue
        source = data[entry.source.key]
        piece = source[_inside(entry.source, Box.whole(source.shape), f"{where} reads")]
        for operation in entry.postprocess or ():
            fits = operation == RESHAPE and piece.size == entry.target.box.size
            piece = piece.reshape(entry.target.extent) if fits else _apply(operation, piece, where)
        place = _inside(entry.target, query.box, f"{where} writes")
        if piece.shape != entry.target.extent:
            raise WrongAnswer(
                f"{where} puts {list(piece.shape)} elements into a box of {list(entry.target.extent)}"
            )
        if piece.dtype != result.dtype:
            raise WrongAnswer(f"{where} ends as {dtype_of(piece)}, but the target is {dtype_of(result)}")
        result[place] = piece
        writes[place] += 1
    return writes


def _inside(part: Slice, outer: Box, action: str) -> tuple[Any, ...]:
    """The index of a part in an array that holds `outer`."""
    if not len(part.offset) == len(part.extent) == len(outer.extent):
        raise WrongAnswer(f"{action} a box of {part.key!r} that does not have {len(outer.extent)} axes")
    axes = zip(outer.offset, part.offset, part.box.stop, outer.stop, strict=True)
    if any(start < low or stop > high for low, start, stop, high in axes):
        raise WrongAnswer(f"{action} {part.box} of {part.key!r}, which is not within {outer}")
    return Box(tuple(a - b for a, b in zip(part.offset, outer.offset, strict=True)), part.extent).selector


def _apply(operation: str, piece: Array, where: str) -> Array:
    if operation in (dtype_of(piece), RESHAPE):
        return piece
    if operation in NUMPY and piece.dtype.kind != "c":
        with np.errstate(all="ignore"):
            return piece.astype(np.float64).astype(NUMPY[operation])
    with suppress(ValueError, TypeError, RecursionError):
        order = json.loads(operation)
        if order == [] or sorted(order) == list(range(piece.ndim)):
            return piece.transpose(order or None)
    raise WrongAnswer(f"{where} has {operation!r}, which is no cast or permutation of {piece.ndim} axes")
