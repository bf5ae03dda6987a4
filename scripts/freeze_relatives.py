"""Writes the tiny model of each relative, for tests whose environment lacks our release of transformers."""

import json
from collections.abc import Iterable
from pathlib import Path

from shardcheck.models.architectures.relatives import RELATIVES
from shardcheck.models.catalogue import ModelSpec
from shardcheck.models.from_transformers import specs_for

FILE = Path(__file__).parents[1] / "tests/models/relatives.jsonl"


def write(specs: Iterable[ModelSpec]) -> None:
    rows = ([spec.name, spec.config, spec.tensors, spec.in_memory] for spec in specs)
    FILE.write_text("".join(json.dumps(row, separators=(",", ":")) + "\n" for row in rows))


if __name__ == "__main__":
    write(specs_for([each.name for each in RELATIVES], ["megatron"]))
