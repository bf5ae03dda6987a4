"""Saving a case with a real DeepSpeed engine."""

import importlib

import deepspeed
import torch

from shardcheck.kit.zero import SUB_GROUP_SIZE
from tests.profiles.training import main, model_of


def engine_of(case, precision, **zero_options):
    model = model_of(case)
    buffers = {name: buffer.clone() for name, buffer in model.named_buffers()}
    groups = [
        {"params": [model.get_parameter(name) for name in buffer["tensors"]]}
        for buffer in case.request["source_layout"]["flat_buffers"]
        if not buffer["name"].startswith("frozen.")
    ]
    model.requires_grad_(False)
    for group in groups:
        for parameter in group["params"]:
            parameter.requires_grad_(True)
    config = {
        "train_micro_batch_size_per_gpu": 1,
        "zero_optimization": {
            "stage": int(case.profile[-1]),
            "reduce_bucket_size": 1000,
            "sub_group_size": SUB_GROUP_SIZE,
            **zero_options,
        },
        **precision,
    }
    engine, *_ = deepspeed.initialize(model=model, optimizer=torch.optim.AdamW(groups), config=config)
    # The engine casts every buffer to its dtype. Models that need one in float32 put it back.
    for name, buffer in buffers.items():
        model.get_buffer(name).data = buffer
    return engine


def save(case, folder):
    engine_of(case, {"bf16": {"enabled": "bfloat16" in case.features}}).save_checkpoint(str(folder))


def run(save):
    # Plain gloo will do, and DeepSpeed's shared-memory collectives would need a compiler.
    importlib.import_module("deepspeed.comm.torch").build_shm_op = lambda: None
    main(save)


if __name__ == "__main__":
    run(save)
