"""Drafts a `plan` case from its recipe: the inputs, and the oracle's answer or codes."""

from collections.abc import Iterator, Mapping
from typing import Any

from shardcheck.authoring import defects
from shardcheck.authoring.defect_kinds import Kinds
from shardcheck.authoring.defects.statements import edit_statement
from shardcheck.authoring.draft import Draft
from shardcheck.authoring.storing import shuffled, want
from shardcheck.authoring.tensors import build_model, infos
from shardcheck.authoring.transforms import attach_steps, evaluate_request, recipes, table_of
from shardcheck.contract import schemas
from shardcheck.contract.errors import InputError
from shardcheck.layouts.layout import parse_layout
from shardcheck.statements import Sharded
from shardcheck.statements.plans import DATA_FILE
from shardcheck.tensors import tensorfile
from shardcheck.tensors.boxes import Box
from shardcheck.tensors.dtypes import Array, dtype_of

SCHEMA = "recipe-plan"

_defect = Kinds()
_defect("structure")(defects.edit_request)
_defect("structure")(edit_statement)


def draft(body: Mapping[str, Any], defect: Mapping[str, Any] | None) -> Draft:
    arrays = build_model(body["tensors"], body.get("dtype", "float32")).arrays
    attached = recipes.source_companions(body, arrays)
    sources = table_of(
        want(infos(arrays), parse_layout(body.get("source", {}), "source"), attached)["targets"]
    )
    arrays = {key: array for key, array in arrays.items() if key in sources}
    layout = parse_layout(body.get("target", {}), "target")
    tensors, attached = recipes.target_tensors(body, arrays, sources, layout)
    targets = table_of(want(tensors, layout, attached)["targets"])
    boxes = [{"key": key, **_box(box)} for key, row in targets.items() for box in dict.fromkeys(row.shards)]
    queries = [{"id": f"{q['key']}{Box(q['offset'], q['extent'])}", **q} for q in _checked(body) or boxes]
    request = {
        "version": 1,
        "operation": "plan",
        **recipes.statement_fields(body),
        "source_tensors": _rows(sources),
        "target_tensors": _rows(targets),
        "queries": shuffled(queries, "id"),
    }
    made = Draft(request, {DATA_FILE: tensorfile.encode(arrays)})
    if defect:
        made.grade = _defect.apply(made, defect)
        if request.get("source_tensors") != _rows(sources):
            raise InputError("defect: source_tensors must stay as it is, since it describes the case's data")
    else:
        recipes.check_settled(request, arrays)
    attach_steps(request)
    made.codes = set(_audit(request, arrays))
    if made.codes and not defect:
        raise InputError(f"without any defect, the input would be refused: {', '.join(sorted(made.codes))}")
    if not made.codes:
        wanted = evaluate_request(request, arrays).tensors
        made.tensors = {q["id"]: wanted[q["key"]][Box(q["offset"], q["extent"]).selector] for q in queries}
    return made


def _checked(body: Mapping[str, Any]) -> list[dict[str, Any]]:
    for index, query in enumerate(body.get("queries", ())):
        if len(query["offset"]) != len(query["extent"]):
            raise InputError(f"queries[{index}]: offset and extent differ in length")
    return list(body.get("queries", ()))


def _box(box: Box) -> dict[str, Any]:
    return {"offset": list(box.offset), "extent": list(box.extent)}


def _rows(table: Mapping[str, Sharded]) -> dict[str, Any]:
    return {
        key: {"shape": list(shape), "dtype": dtype, "shards": list(map(_box, shards))}
        for key, (shape, dtype, shards) in table.items()
    }


def _audit(request: Mapping[str, Any], arrays: Mapping[str, Array]) -> Iterator[str]:
    """Every code whose condition holds."""
    try:
        schemas.validate(request, "request-plan", "request")
    except InputError:
        version = request.get("version", 1)
        yield "unsupported_version" if type(version) is int and version != 1 else "invalid_document"
        return
    targets, queries = request["target_tensors"], request["queries"]
    if len({query["id"] for query in queries}) < len(queries):
        yield "invalid_document"
    if any(query["key"] not in targets for query in queries):
        yield "missing_tensor"
    for key, row in targets.items():
        for box in row["shards"] + [query for query in queries if query["key"] == key]:
            if not len(box["offset"]) == len(box["extent"]) == len(row["shape"]):
                yield "invalid_document"
                return
            if any(map(int.__gt__, Box(box["offset"], box["extent"]).stop, row["shape"])):
                yield "out_of_bounds"
    if codes := recipes.statement_codes(request, arrays):
        yield from codes
        return
    wanted = evaluate_request(request, arrays).tensors
    for key, row in targets.items():
        if key not in wanted:
            yield "missing_tensor"
            continue
        if list(wanted[key].shape) != row["shape"]:
            yield "shape_mismatch"
            if any(map(int.__gt__, row["shape"], wanted[key].shape)):
                yield "out_of_bounds"
        if dtype_of(wanted[key]) != row["dtype"]:
            yield "dtype_mismatch"
