"""Which files of a folder `from_pretrained` opens, and what would stop it. For the judge and diff alike."""

import json
import re
from collections.abc import Callable, Collection, Mapping
from pathlib import PurePosixPath
from typing import Any, NamedTuple

from shardcheck.contract.errors import Refusal
from shardcheck.contract.text import clean, parse_json
from shardcheck.systems.hf import hub_names

# In the order in which it looks for them. It reads the first that it finds, and no other.
ENTRIES = (
    hub_names.MODEL_WEIGHTS,
    hub_names.MODEL_INDEX,
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
)
# A config may name the file itself.
ENTRY_KEY = "transformers_weights"
# Older releases saved these buffers. It works them out from the config, and passes over any that are stored.
RECOMPUTED = re.compile(r"(.*\.)?(rotary_emb\.(original_)?inv_freq|position_ids)")


class Loading(NamedTuple):
    # The file that it starts from, if there is one, and those whose tensors it takes.
    entry: str | None
    weights: list[str]
    # Why it would fail, as a clause.
    fault: str | None = None


def loading(names: Collection[str], config: Mapping[str, Any], read: Callable[[str], bytes]) -> Loading:
    """Of a folder with these files."""
    named = config.get(ENTRY_KEY)
    entries = ENTRIES if named is None else (str(named),)
    if named is not None and not str(named).endswith((".safetensors", ".safetensors.index.json")):
        return Loading(None, [], f"the config's {ENTRY_KEY} names no safetensors file or index")
    if (entry := next((name for name in entries if name in names), None)) is None:
        is_lost = any(name.startswith(("model-0", "pytorch_model-0")) for name in names)
        cause = (
            "the index of the numbered files is missing" if is_lost else f"it looks for {', '.join(entries)}"
        )
        return Loading(None, [], f"it would find no weights: {cause}")
    weights, fault = _indexed(entry, read(entry)) if entry.endswith(".json") else ([entry], None)
    if hub_names.ADAPTER_CONFIG in names and not {*hub_names.ADAPTER_FILES} & {*names}:
        fault = f"{hub_names.ADAPTER_CONFIG} makes it look for an adapter's weights, and there are none"
    return Loading(entry, weights, fault)


def _indexed(name: str, data: bytes) -> tuple[list[str], str | None]:
    try:
        index = parse_json(clean(data))
    except Refusal as refusal:
        return [], f"{name} is {refusal.message}"
    listed = index.get("weight_map") if isinstance(index, dict) else None
    if not isinstance(listed, dict):
        return [], f"{name} has no weight_map"
    files = sorted({*map(str, listed.values())})
    for file in files:
        if PurePosixPath(file).is_absolute() or ".." in PurePosixPath(file).parts:
            return [], f"{name} points outside the folder, to {file!r}"
    if not isinstance(index.get("metadata"), dict):
        return files, f"{name} has no metadata"
    return files, misencoded(name, data)


def misencoded(name: str, data: bytes) -> str | None:
    """We read JSON as an editor may have saved it, and transformers does not. The first bytes will do."""
    is_plain = not name.endswith(".json") or json.detect_encoding(data) == "utf-8"
    return None if is_plain else f"{name} has a byte order mark or is in UTF-16"
