"""Derives the features of a `manifest` case."""

from collections.abc import Mapping
from typing import Any

from shardcheck.corpus.features.layouts import source_features


def derive(request: Mapping[str, Any], files: Mapping[str, bytes]) -> set[str]:
    return source_features(request["fragments"])
