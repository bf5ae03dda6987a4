"""Derives the features of a `plan` case."""

from collections.abc import Mapping
from typing import Any

from shardcheck.corpus.features.layouts import dtype_features
from shardcheck.corpus.features.statements import cast_dtypes, statement_features


def derive(request: Mapping[str, Any], files: Mapping[str, bytes]) -> set[str]:
    targets = request["target_tensors"]
    rows = [*request["source_tensors"].values(), *targets.values()]
    conditions = {
        "scalar": any(not row["shape"] for row in rows),
        "high_rank": any(len(row["shape"]) > 2 for row in rows),
        "empty_tensor": any(0 in row["shape"] for row in rows),
        "empty_shard": any(
            0 in q["extent"] and 0 not in targets[q["key"]]["shape"] for q in request["queries"]
        ),
        "target_sharded": any(q["extent"] != targets[q["key"]]["shape"] for q in request["queries"]),
    }
    return (
        statement_features(request, targets)
        | dtype_features({row["dtype"] for row in rows} | cast_dtypes(request))
        | {name for name, holds in conditions.items() if holds}
    )
