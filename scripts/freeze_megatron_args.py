"""Writes the arguments of a run of megatron-core that sets only what it must. Run it in tox's megatron021."""

import contextlib
import dataclasses
import enum
import io
import json
import os
import sys
from typing import Any
from unittest.mock import patch

from megatron.core.transformer import MLATransformerConfig
from megatron.training.arguments import parse_args, validate_args
from megatron.training.models.gpt import GPTModelConfig

from shardcheck.systems.megatron.arguments import DEFAULTS_FILE, IN_CONFIG

_REQUIRED = (
    "--num-layers 2 --hidden-size 24 --num-attention-heads 4 --max-position-embeddings 64 --seq-length 64 "
    "--micro-batch-size 1 --train-iters 100 --lr 0.001"
)


def frozen() -> dict[str, Any]:
    with (
        patch.object(sys, "argv", ["pretrain_gpt.py", *_REQUIRED.split()]),
        patch.dict(os.environ, {"RANK": "0", "WORLD_SIZE": "1"}),
        contextlib.redirect_stdout(io.StringIO()),
    ):
        args = vars(validate_args(parse_args()))
    plain = {name: each.name if isinstance(each, enum.Enum) else each for name, each in sorted(args.items())}
    fields = {one.name for kind in (MLATransformerConfig, GPTModelConfig) for one in dataclasses.fields(kind)}
    in_config = [name for name in plain if IN_CONFIG.get(name, name) in fields]
    return dict(json.loads(json.dumps({"args": plain, "config_fields": in_config}, default=str)))


if __name__ == "__main__":
    DEFAULTS_FILE.write_text(json.dumps(frozen(), indent=0) + "\n")
