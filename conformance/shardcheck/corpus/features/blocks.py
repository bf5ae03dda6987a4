"""Features of token shards. A case with none has one sequence, and a window that always starts at 0."""

import json
from collections.abc import Mapping
from typing import Any

VOCABULARY = {
    "sliding_window": "A block's window of taps starts after position 0",
    "blockless_sequence": "A sequence has one generated token, and so no blocks",
    "several_sequences": "A token shard holds more than one sequence",
    "several_token_files": "A split has more than one token shard",
    "several_splits": "The token shards have more than one split",
    "token_subfolders": "A token shard lies in a folder below the manifest",
}


def derive(request: Mapping[str, Any], files: Mapping[str, bytes]) -> set[str]:
    splits = [split["files"] for split in json.loads(files["MANIFEST.json"])["splits"].values()]
    entries = [entry for listed in splits for entry in listed]
    sidecars = [json.loads(files[entry["sidecar"]]) for entry in entries]
    sequences = [(sidecar["W"], sequence) for sidecar in sidecars for sequence in sidecar["sequences"]]
    holds = {
        "sliding_window": any(sequence["L"] - 2 > window for window, sequence in sequences),
        "blockless_sequence": any(sequence["L"] - sequence["gen_start"] == 1 for _, sequence in sequences),
        "several_sequences": any(len(sidecar["sequences"]) > 1 for sidecar in sidecars),
        "several_token_files": any(len(listed) > 1 for listed in splits),
        "several_splits": len(splits) > 1,
        "token_subfolders": any("/" in entry["file"] + entry["sidecar"] for entry in entries),
    }
    return {feature for feature, present in holds.items() if present}
