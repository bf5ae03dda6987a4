"""transformers' `from_pretrained`, on one rank and under tensor parallelism, and its `save_pretrained`."""

from pathlib import Path
from typing import Any

import torch
import transformers
from torch.distributed.tensor import DTensor
from transformers.distributed import DistributedConfig

from shardcheck.impls.forking import on_ranks
from shardcheck.kit.models import ModelRequest

_TP = 2


class Load:
    """The answer is the loaded model's `state_dict()`."""

    version = transformers.__version__
    reads, writes = "hf", "hf-stacked"
    # It initialises a missing tensor on purpose, and says so.
    grades = ("values",)
    # It builds no such layer.
    drops = ("mtp",)

    def convert_model(self, request: ModelRequest) -> Any:
        return _model_class(request).from_pretrained(request.checkpoint).state_dict()


class Save(Load):
    """From the names that it has in memory, so that the load undoes no mistake of the save."""

    reads, writes = "hf-stacked", "hf"

    def convert_model(self, request: ModelRequest) -> None:
        kind = _model_class(request)
        model = kind._from_config(transformers.AutoConfig.from_pretrained(request.model))
        state = request.state_dict(0)
        model.load_state_dict(state, strict=False, assign=True)
        model.tie_weights()
        model.save_pretrained(request.output)


class TensorParallelLoad(Load):
    """The answer is what the ranks' shards add up to, by their DTensor placements."""

    def convert_model(self, request: ModelRequest) -> Path:
        kind, file = _model_class(request), request.output / "gathered.pt"

        def load() -> None:
            model = kind.from_pretrained(
                request.checkpoint, distributed_config=DistributedConfig(tp_size=_TP)
            )
            whole = {
                k: v.full_tensor() if isinstance(v, DTensor) else v for k, v in model.state_dict().items()
            }
            if torch.distributed.get_rank() == _TP - 1:
                torch.save(whole, file)

        on_ranks(_TP, load)
        return file


def _model_class(request: ModelRequest) -> Any:
    return getattr(transformers, request.config["architectures"][0])
