"""Mistakes in plans."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from shardcheck.contract.errors import Refusal
from shardcheck.kit.request import Request
from shardcheck.layouts.fragments import parse
from shardcheck.mutants.seeding import bug
from shardcheck.reference.transforms import Entry, Planner
from shardcheck.reference.transforms.answering import checked_row
from shardcheck.statements import Sharded
from shardcheck.statements.plans import PlanDocument, PlanEntry, Query, Slice, plans_as_facts
from shardcheck.statements.tables import split_key
from shardcheck.tensors.boxes import Box
from shardcheck.tensors.dtypes import NUMPY


class PlanMaker:
    """A right planner, with a method for each place where a mistake can be made."""

    def plan(self, request: Request) -> dict[str, Any]:
        document = self.document = parse(request.document, PlanDocument)
        sources = {key: checked_row(key, row) for key, row in document.source_tensors.items()}
        planner = Planner(document.statements, sources, self.targets(), document.reverse)
        return plans_as_facts(
            {
                query.id: [
                    PlanEntry(Slice(query.key, *e.target_box), Slice(e.source, *e.source_box), e.operations)
                    for e in self.entries(planner, query)
                ]
                for query in document.queries
            }
        )

    def targets(self) -> dict[str, Sharded]:
        return {key: checked_row(key, row) for key, row in self.document.target_tensors.items()}

    def entries(self, planner: Planner, query: Query) -> Iterable[Entry]:
        return [self.entry(entry, query) for entry in planner.plan(query.key, query.box)]

    def entry(self, entry: Entry, query: Query) -> Entry:
        return entry


@bug("replicas")
class PlanEntryForEachReplica(PlanMaker):
    """Reads every copy of a replicated source, so that right values are written twice."""

    def entries(self, planner: Planner, query: Query) -> Iterable[Entry]:
        for entry in super().entries(planner, query):
            shards = self.document.source_tensors[entry.source].shards
            yield from [entry] * shards.count(shards[0])


@bug("statements", "unwritten")
class PlanStopsAtFirstPiece(PlanMaker):
    """Answers a query with the first piece that meets it."""

    def entries(self, planner: Planner, query: Query) -> Iterable[Entry]:
        return list(super().entries(planner, query))[:1]


@bug("statements", "unwritten")
class PlanKeyedBySourceBox(PlanMaker):
    """Keeps one entry for each source box, although a box may be needed twice."""

    def entries(self, planner: Planner, query: Query) -> Iterable[Entry]:
        return {(e.source, e.source_box): e for e in super().entries(planner, query)}.values()


@bug("statements")
class PlanNotClipped(PlanMaker):
    """Gives the whole target's plan for any box of it."""

    def entries(self, planner: Planner, query: Query) -> Iterable[Entry]:
        return planner.plan(query.key) if planner.plan(query.key, query.box) else []


@bug("local-index", "shifted")
class PlanInLocalCoordinates(PlanMaker):
    """Counts target boxes from the query's corner."""

    def entry(self, entry: Entry, query: Query) -> Entry:
        offset = tuple(a - b for a, b in zip(entry.target_box.offset, query.offset, strict=True))
        return entry._replace(target_box=Box(offset, entry.target_box.extent))


@bug("axis-order", "shifted", "permuted", "reordered", "shard_order")
class PlanOffsetNotTransposed(PlanMaker):
    """Transposes a source box's extent back, and not its offset."""

    def entry(self, entry: Entry, query: Query) -> Entry:
        if entry.operations.count("[1, 0]") % 2 == 0:
            return entry
        return entry._replace(source_box=Box(entry.source_box.offset[::-1], entry.source_box.extent))


@bug("axis-order", "permuted", "cast_skipped")
class PlanOperationsLastFirst(PlanMaker):
    """Lists the operations in the order in which it meets them on the way back to the source."""

    def entry(self, entry: Entry, query: Query) -> Entry:
        return entry._replace(operations=entry.operations[::-1])


@bug("axis-order", "permuted")
class PlanOperationsAsSet(PlanMaker):
    """Lists an operation only once."""

    def entry(self, entry: Entry, query: Query) -> Entry:
        return entry._replace(operations=tuple(dict.fromkeys(entry.operations)))


@bug("dtype", "cast_skipped")
class PlanCastsCancelled(PlanMaker):
    """Drops all casts when the source already has the target's dtype."""

    def entry(self, entry: Entry, query: Query) -> Entry:
        if self.document.source_tensors[entry.source].dtype != self.document.target_tensors[query.key].dtype:
            return entry
        return entry._replace(operations=tuple(each for each in entry.operations if each not in NUMPY))


@bug("statements", "other_tensor")
class PlanMomentFromWeight(PlanMaker):
    """Strips an optimizer suffix to plan, and does not put it back on the source."""

    def entry(self, entry: Entry, query: Query) -> Entry:
        return entry._replace(source=split_key(entry.source)[0])


@bug("fused-order", "reordered", "shifted", "other_tensor", "shard_order")
class PlanDegreeFromQueries(PlanMaker):
    """Takes the boxes that it is asked for to be all of a target's shards."""

    def targets(self) -> dict[str, Sharded]:
        return {
            key: row._replace(shards=[query.box for query in self.document.queries if query.key == key])
            for key, row in super().targets().items()
        }


@bug("validation")
class PlanQueryClipped(PlanMaker):
    """Plans as much of a query as lies inside its target."""

    def entries(self, planner: Planner, query: Query) -> Iterable[Entry]:
        if query.key not in self.document.target_tensors:
            raise Refusal(f"there is no target {query.key!r}", "missing_tensor")
        axes = zip(query.offset, query.extent, self.document.target_tensors[query.key].shape, strict=True)
        extent = tuple(min(length, size - start) for start, length, size in axes)
        return super().entries(planner, replace(query, extent=extent))
