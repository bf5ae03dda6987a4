"""Derives the features of a `reshard` case."""

from collections.abc import Mapping
from typing import Any

from shardcheck.corpus.features.layouts import dtype_features, source_features, target_features
from shardcheck.corpus.features.statements import cast_dtypes, statement_features


def derive(request: Mapping[str, Any], files: Mapping[str, bytes]) -> set[str]:
    return (
        source_features(request["fragments"])
        | target_features(request["targets"])
        | statement_features(request, (target["logical_tensor_id"] for target in request["targets"]))
        | dtype_features(cast_dtypes(request))
    )
