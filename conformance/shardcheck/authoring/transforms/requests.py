"""Statements as they stand in a request."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

import msgspec

from shardcheck.authoring.transforms.companions import Followers
from shardcheck.authoring.transforms.evaluation import Evaluation, evaluate
from shardcheck.contract.errors import Refusal
from shardcheck.layouts.companion_rules import companion_rules
from shardcheck.statements import Sharded, expand
from shardcheck.tensors.boxes import Box
from shardcheck.tensors.dtypes import Array


def table_of(parts: Iterable[Mapping[str, Any]]) -> dict[str, Sharded]:
    """Of the records of fragments or targets."""
    table: dict[str, Sharded] = {}
    for part in parts:
        row = table.get(part["logical_tensor_id"], Sharded(tuple(part["global_shape"]), part["dtype"]))
        box = Box(tuple(part["element_offset"]), tuple(part["element_extent"]))
        if len(box.offset) == len(row.shape):
            table[part["logical_tensor_id"]] = row._replace(shards=[*row.shards, box])
    return table


def evaluate_request(request: Mapping[str, Any], arrays: Mapping[str, Array]) -> Evaluation:
    """Of a `reshard` or `plan` request. Raises `Refusal`."""
    reverse, followers = request.get("reverse", False), Followers(companion_rules(request), arrays)
    return evaluate(request["statements"], arrays, *_tables(request), reverse, followers)


def attach_steps(request: dict[str, Any]) -> None:
    """Set `steps` to what the request's statements now say, or remove it if they say nothing."""
    request.pop("steps", None)
    # A defect may have left any field malformed.
    with suppress(Refusal, msgspec.ValidationError, LookupError, TypeError, AttributeError):
        statements, reverse = msgspec.convert(
            (request["statements"], request.get("reverse", False)), tuple[list[str], bool]
        )
        if statements:
            steps = expand(statements, *_tables(request), reverse).steps
            request["steps"] = msgspec.json.decode(msgspec.json.encode(steps))


def _tables(request: Mapping[str, Any]) -> tuple[dict[str, Sharded], dict[str, Sharded]]:
    if "fragments" in request:
        return table_of(request["fragments"]), table_of(request["targets"])
    return _plan_table(request["source_tensors"]), _plan_table(request["target_tensors"])


def _plan_table(rows: Mapping[str, Any]) -> dict[str, Sharded]:
    return {
        key: Sharded(
            tuple(row["shape"]),
            row["dtype"],
            [Box(tuple(s["offset"]), tuple(s["extent"])) for s in row["shards"]],
        )
        for key, row in rows.items()
    }
