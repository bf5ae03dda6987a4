"""Derives the features of a `convert_adapter` case."""

from collections.abc import Mapping
from typing import Any

from shardcheck.corpus.features.load_adapter import folder_features


def derive(request: Mapping[str, Any], files: Mapping[str, bytes]) -> set[str]:
    return folder_features(request, files)
