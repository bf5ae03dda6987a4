"""Writes the tiny model of each relative, for tests whose environment lacks our release of transformers."""

import json
from collections.abc import Iterable
from pathlib import Path

from shardcheck.models.architectures.relatives import RELATIVES
from shardcheck.models.catalogue import ModelSpec
from shardcheck.models.from_transformers import own_model, specs_for

FILE = Path(__file__).parents[1] / "tests/models/relatives.jsonl"
# By its model type alone, each of these is only its language model.
CLASSES = {"qwen3_5": "Qwen3_5ForConditionalGeneration", "qwen3_5_moe": "Qwen3_5MoeForConditionalGeneration"}


def tiny(kind: str) -> ModelSpec:
    if kind in CLASSES:
        return own_model({"model_type": kind, "architectures": [CLASSES[kind]]}, kind, kind)
    return specs_for([kind], ["megatron"])[0]


def write(specs: Iterable[ModelSpec]) -> None:
    rows = ([spec.name, spec.config, spec.tensors, spec.in_memory] for spec in specs)
    FILE.write_text("".join(json.dumps(row, separators=(",", ":")) + "\n" for row in rows))


if __name__ == "__main__":
    write(map(tiny, (each.name for each in RELATIVES)))
