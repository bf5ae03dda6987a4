"""Megatron's top folder, whose tracker file names the folder of the latest save."""

import re

from shardcheck.checkpoints.storage.files import SourceFile
from shardcheck.checkpoints.storage.folders import SourceFolder
from shardcheck.contract.errors import Refusal

TRACKER = "latest_checkpointed_iteration.txt"


def is_tracked(source: SourceFolder) -> bool:
    """Beside whole weights, those are what the folder stands for."""
    has_weights = source.matching(r".*\.safetensors|pytorch_model.*\.bin")
    return source.is_folder and TRACKER in source.names and not has_weights


def latest_holds(source: SourceFolder, name: str) -> bool:
    return (source.root / _latest(SourceFile(source.root / TRACKER)) / name).kind() != "missing"


def follow_tracker(source: SourceFolder) -> None:
    source.subfolder(_latest(source.file(TRACKER)))


def latest_number(source: SourceFolder) -> str:
    """As the names of verl's steps have it."""
    return _latest(SourceFile(source.root / TRACKER)).removeprefix("iter_").lstrip("0") or "0"


def _latest(tracker: SourceFile) -> str:
    found = re.fullmatch(rb"release|([0-9]{1,18})", tracker.text().strip())
    if not found:
        raise Refusal(f"{tracker.path}: should hold an iteration's number, or 'release'", "corrupt_file")
    return f"iter_{int(found[1]):07}" if found[1] else "release"
