"""The `plan` operation."""

from typing import Any

from shardcheck.contract.errors import Refusal
from shardcheck.contract.operations import RawRequest
from shardcheck.layouts.fragments import parse
from shardcheck.reference.transforms.planner import Planner
from shardcheck.reference.validation import check_unique
from shardcheck.statements.plans import PlanDocument, PlanEntry, Slice, TableRow, plans_as_facts
from shardcheck.statements.tables import Sharded
from shardcheck.tensors.boxes import Box


def answer_plan(request: RawRequest) -> dict[str, Any]:
    """The facts that answer a `plan` request. Raises `Refusal`."""
    document = parse(request.document, PlanDocument)
    check_unique("query id", (query.id for query in document.queries))
    sources, targets = (
        {key: checked_row(key, row) for key, row in table.items()}
        for table in (document.source_tensors, document.target_tensors)
    )
    planner = Planner(document.statements, sources, targets, document.reverse, document.companions)
    plans = {
        query.id: [
            PlanEntry(
                Slice(query.key, *entry.target_box),
                Slice(entry.source, *entry.source_box),
                entry.operations or None,
            )
            for entry in planner.plan(query.key, query.box)
        ]
        for query in document.queries
    }
    return plans_as_facts(plans)


def checked_row(key: str, row: TableRow) -> Sharded:
    boxes = [Box(shard.offset, shard.extent) for shard in row.shards]
    for box in boxes:
        if not len(box.offset) == len(box.extent) == len(row.shape):
            raise Refusal(
                f"a shard of {key!r} needs {len(row.shape)} offsets and extents", "invalid_document"
            )
        if any(stop > size for stop, size in zip(box.stop, row.shape, strict=True)):
            raise Refusal(
                f"the shard {box} leaves {key!r}, whose shape is {list(row.shape)}", "out_of_bounds"
            )
    return Sharded(row.shape, row.dtype, boxes)
