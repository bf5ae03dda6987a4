"""DeepSpeed's way to another number of ranks: `ds_to_universal`, and an engine's load of what that writes."""

import importlib
from argparse import Namespace
from pathlib import Path
from typing import Any

import deepspeed
import torch._dynamo
from deepspeed.checkpoint import ds_to_universal

from shardcheck.contract.errors import Refusal, Unsupported, refusing
from shardcheck.forms.conversion import Side, conversion_of
from shardcheck.impls.forking import on_ranks
from shardcheck.impls.training import adam_for, blank_module
from shardcheck.kit.models import ModelRequest

_ZERO = ("zero2:optimizer=adam", "zero3:optimizer=adam")
_PARALLEL = ("zero2-parallel:optimizer=adam", "zero3-parallel:optimizer=adam")
_UNIVERSAL = "zero-universal:optimizer=adam"
# It sees only names and sizes, and these have each kind: tied, frozen, 16-bit, stacked, and buffers.
_MODELS = ("llama-square", "llama-tied", "llama-frozen", "llama-frozen-tied", "deepseek-v3-square")
# What its own checks raise. A KeyError, or torch's RuntimeError over a size, is an accident.
_ERRORS = (AssertionError, ValueError, OSError)


class DsToUniversal:
    version = deepspeed.__version__
    reads: tuple[str, ...] = (*_ZERO, *_PARALLEL)
    writes: tuple[str, ...] = (_UNIVERSAL,)
    # The last can have tensor and expert parallelism at once.
    models: tuple[str, ...] = (*_MODELS, "qwen3-moe-square")

    def convert_model(self, request: ModelRequest) -> Path:
        form = request.source_form
        if form.name == "zero2-parallel" and min(form.settings["tp"], form.settings["ep"]) > 1:
            raise Unsupported("ds_to_universal says that it takes AutoEP beneath TP only under stage 3")
        return to_universal(request.checkpoint, request.output)


class Resume(DsToUniversal):
    """The answer is what an engine saves once it has loaded the universal checkpoint."""

    reads, writes = (*_ZERO, _UNIVERSAL), _ZERO
    models = _MODELS

    def convert_model(self, request: ModelRequest) -> Path:
        source, target = request.source_form.name, conversion_of(request.document).target
        if target.form.name != source.replace("zero-universal", "zero2").removesuffix("-parallel"):
            raise Unsupported("an engine looks for the model states of its own stage")
        if request.source_form.settings.get("ep", 1) > 1:
            raise Unsupported("only an engine with AutoEP has the names that it gives the experts")
        universal, saved = request.checkpoint, request.output / "saved"
        if source != "zero-universal":
            universal = to_universal(request.checkpoint, request.output / "universal")

        def resume() -> None:
            engine = engine_for(target, checkpoint={"load_universal": True})
            with refusing(*_ERRORS):
                engine.load_checkpoint(str(universal))
            engine.save_checkpoint(str(saved))

        on_ranks(len(target.holding.ranks), resume)
        return saved


def engine_for(side: Side, module: "torch.nn.Module | None" = None, **config: Any) -> Any:
    # Plain gloo will do, and DeepSpeed's shared-memory collectives would need a compiler.
    vars(importlib.import_module("deepspeed.comm.torch"))["build_shm_op"] = lambda: None
    module = module or blank_module(side.model)
    buffers = {name: buffer.clone() for name, buffer in module.named_buffers()}
    config |= {
        "train_micro_batch_size_per_gpu": 1,
        "zero_optimization": {"stage": int(side.form.name[-1]), "reduce_bucket_size": 100_000},
        "bf16": {"enabled": side.model.config["dtype"] == "bfloat16"},
    }
    engine, *_ = deepspeed.initialize(model=module, optimizer=adam_for(module, side.model), config=config)
    # The engine casts every buffer to its dtype. Models that need one in float32 put it back.
    for name, buffer in buffers.items():
        module.get_buffer(name).data = buffer
    return engine


def to_universal(checkpoint: Path, folder: Path) -> Path:
    tag = (checkpoint / "latest").read_text()
    arguments = Namespace(
        input_folder=str(checkpoint / tag),
        output_folder=str(folder / f"{tag}_universal"),
        num_extract_workers=1,
        num_merge_workers=1,
        keep_temp_folder=False,
        strict=True,
        inject_missing_state=False,
    )
    try:
        with refusing(*_ERRORS):
            ds_to_universal.main(arguments)
    except RuntimeError as error:
        # Its checks of the TP ranks' files raise this too.
        if "checkpoint" in str(error).lower():
            raise Refusal(str(error)) from error
        raise
    return folder
