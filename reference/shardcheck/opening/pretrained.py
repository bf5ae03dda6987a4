"""A folder as `from_pretrained` sees it: which weights are its model's, and whether it would load."""

import re
from contextlib import suppress
from typing import Any

from shardcheck.checkpoints.storage.files import SourceFile
from shardcheck.checkpoints.storage.folders import SourceFolder
from shardcheck.checkpoints.tensors.checkpoint import Checkpoint
from shardcheck.contract.errors import Refusal
from shardcheck.models.configs import CONFIG_FILE
from shardcheck.systems.hf import hub_names
from shardcheck.systems.hf.folders import is_index, series_of
from shardcheck.systems.hf.loading import ENTRIES, Loading, loading

FORMATS = ("hf", "torch")
_WEIGHTS = re.compile(r".*\.safetensors|(pytorch|adapter)_model.*\.bin", re.DOTALL)
# DCP's shards, and vLLM's only rank.
_OTHER_FORM = re.compile(r"shard-\d|model-rank-\d")


def passed_over(source: SourceFolder) -> set[str]:
    """The files that a reader might take for the model's weights, and transformers would not."""
    if not (config := _config(source)) or not (found := _loading(source, source.names, config)).entry:
        return set()
    kept = {found.entry, *found.weights}
    # One reader takes both the model and its adapter, if they are in one format.
    kept.add(hub_names.ADAPTER_FILES[found.entry.startswith("pytorch_model.bin")])
    if is_index(found.entry):
        # The reader says that the index is stale.
        kept |= {name for name in source.names if series_of(name) == series_of(found.entry)}
    return {name for name in source.names if _WEIGHTS.fullmatch(name) or is_index(name)} - kept


def loading_fault(checkpoint: Checkpoint, is_model: bool = False) -> str | None:
    """Why transformers would not load it, or "" if it would. None if it is no folder for transformers.

    Without a config that says so, only `is_model` tells that these weights are a transformers model's.
    """
    source = checkpoint.source
    read = {name for name in source.files if _WEIGHTS.fullmatch(name)} - {*hub_names.ADAPTER_FILES}
    if checkpoint.format not in FORMATS or not source.is_folder or all(map(_OTHER_FORM.match, read)):
        return None
    names = source.root.names()
    if not (config := _config(source)):
        if not any(series_of(name) in ENTRIES for name in read):
            return None
        if not is_model:
            return ""
    found = _loading(source, names, config)
    # --ignore may have chosen another copy.
    unread = sorted(read - {*found.weights}) if found.entry in source.names else []
    return found.fault or "".join(f"it would not read {name}" for name in unread[:1])


def _config(source: SourceFolder) -> dict[str, Any]:
    """Empty unless it is a transformers model's."""
    with suppress(Refusal):
        config = SourceFile(source.root / CONFIG_FILE).json() if source.is_folder else None
        if isinstance(config, dict) and "model_type" in config:
            return config
    return {}


def _loading(source: SourceFolder, names: list[str], config: dict[str, Any]) -> Loading:
    def read(name: str) -> bytes:
        file = SourceFile(source.root / name)
        return b"".join(file.whole.blocks())

    return loading(names, config, read)
