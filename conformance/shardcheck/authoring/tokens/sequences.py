"""Whole sequences, before anything is cut off or packed: every array has a row for each position."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from shardcheck.authoring import values
from shardcheck.contract.errors import InputError
from shardcheck.tensors.dtypes import Array

DEFAULTS = {"W": 3, "K": 3, "topk": 2, "tap_layers": [1, 5], "hidden": 2, "noise_token": 7}
# Past 16 bits, as in real vocabularies.
FIRST_TOKEN, FIRST_TOP_ID = 70_000, 140_000


@dataclass(frozen=True)
class Sequence:
    seq_id: str
    source_docs: list[str]
    gen_start: int
    tokens: Array
    taps: Array
    top_ids: Array
    top_lp: Array
    resid: Array


@dataclass(frozen=True)
class ShardDraft:
    # Its files' path, less the suffix.
    name: str
    split: str
    # The sidecar's fields that `DEFAULTS` names.
    parameters: Mapping[str, Any]
    sequences: list[Sequence]


def build_shards(body: Mapping[str, Any]) -> list[ShardDraft]:
    parameters = {key: body.get(key, default) for key, default in DEFAULTS.items()}
    shards: list[ShardDraft] = []
    positions = 0
    counts: Counter[str] = Counter()
    for number, file in enumerate(body["file"]):
        split = file.get("split", "train")
        shard = ShardDraft(file.get("name", f"{split}-{counts[split]}"), split, parameters, [])
        counts[split] += 1
        if any(other.name == shard.name for other in shards):
            raise InputError(f"file[{number}].name: another file is named {shard.name!r}")
        for index, entry in enumerate(file["sequences"]):
            try:
                shard.sequences.append(_sequence(entry, f"{shard.name}/{index}", parameters, positions))
            except InputError as error:
                raise InputError(f"file[{number}].sequences[{index}]: {error}") from error
            positions += len(shard.sequences[-1].tokens)
        shards.append(shard)
    return shards


def _sequence(entry: Mapping[str, Any], name: str, parameters: Mapping[str, Any], start: int) -> Sequence:
    """`start` counts the positions of earlier sequences, so that no value is used twice."""
    if ("L" in entry) == ("tokens" in entry):
        raise InputError("give either L or tokens")
    length = entry.get("L") or len(entry["tokens"])
    if entry["gen_start"] >= length:
        raise InputError(f"gen_start: must be less than the sequence's length, {length}")
    topk, width = parameters["topk"], len(parameters["tap_layers"]) * parameters["hidden"]
    serial = np.arange(start, start + length)
    top_serial = serial[:, None] * topk + np.arange(topk)
    taps = values.unique(length * width, "bfloat16", start * width).reshape(length, width)
    if entry.get("awkward_taps"):
        taps = np.resize(values.awkward("bfloat16"), taps.shape)
    return Sequence(
        seq_id=entry.get("seq_id", name),
        source_docs=entry.get("source_docs", [f"doc/{name}"]),
        gen_start=entry["gen_start"],
        tokens=np.array(entry.get("tokens", FIRST_TOKEN + serial), np.int32),
        taps=taps,
        top_ids=(FIRST_TOP_ID + top_serial).astype(np.int32),
        # Exact in float32, and too fine for a 16-bit float.
        top_lp=(-1 - top_serial / 2**4 - 2**-16).astype(np.float32),
        resid=((1 + serial) / 2**10 + 2**-22).astype(np.float32),
    )
