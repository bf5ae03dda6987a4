"""The request and answer of `plan`, typed. schemas/request-plan.schema.json describes each field."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec

from shardcheck.layouts.companion_rules import CompanionRule
from shardcheck.layouts.fragments import Name, Size
from shardcheck.tensors.boxes import Box
from shardcheck.tensors.dtypes import DType

# Beside request.json: the values that the judge runs a plan on. A planner has no use for them.
DATA_FILE = "data.safetensors"
# In an entry's postprocess: give the elements, in C order, the extent of the target box.
RESHAPE = "reshape"


@dataclass(frozen=True, slots=True)
class ShardBox:
    offset: tuple[Size, ...]
    extent: tuple[Size, ...]


@dataclass(frozen=True, slots=True)
class TableRow:
    shape: tuple[Size, ...]
    dtype: DType
    shards: tuple[ShardBox, ...]


@dataclass(frozen=True, slots=True)
class Slice:
    key: str
    offset: tuple[Size, ...]
    extent: tuple[Size, ...]

    @property
    def box(self) -> Box:
        return Box(self.offset, self.extent)


@dataclass(frozen=True, slots=True)
class Query(Slice):
    id: Name


@dataclass(frozen=True, slots=True, kw_only=True)
class PlanDocument:
    operation: str
    statements: tuple[str, ...]
    source_tensors: dict[str, TableRow]
    target_tensors: dict[str, TableRow]
    queries: tuple[Query, ...]
    reverse: bool = False
    companions: tuple[CompanionRule, ...] = ()


@dataclass(frozen=True, slots=True)
class PlanEntry:
    target: Slice
    source: Slice
    postprocess: tuple[str, ...] | None = None


def plans_as_facts(plans: Mapping[str, Sequence[PlanEntry]]) -> dict[str, Any]:
    return {"plans": msgspec.json.decode(msgspec.json.encode(plans))}
