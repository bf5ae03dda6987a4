"""One rank of an SGLang engine on a CPU. Its process groups are stand-ins."""

# ruff: noqa: E402
import importlib
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch

from shardcheck.contract.text import load_json
from shardcheck.impls.sglang.absent import stand_in
from shardcheck.models.configs import CONFIG_FILE

# Given a package of further models, even one that has none, SGLang does not import all its own.
os.environ.setdefault("SGLANG_EXTERNAL_MODEL_PACKAGE", "tomllib")
stand_in()

from sglang.srt import runtime_context
from sglang.srt.configs.device_config import DeviceConfig
from sglang.srt.configs.load_config import LoadConfig
from sglang.srt.configs.model_config import ModelConfig
from sglang.srt.model_loader.loader import DefaultModelLoader
from sglang.srt.models.registry import ModelRegistry

_NAMED_ALIKE = (
    "llama mistral ministral3 mixtral qwen2 qwen2_moe qwen3 qwen3_moe glm4 glm4_moe granite olmoe exaone4"
)
# The model types that it means to hold as vLLM does, each with the module of its class.
MODULES = {**{kind: kind for kind in _NAMED_ALIKE.split()}, "phi3": "llama"}


@dataclass(frozen=True)
class Rank:
    config: Any
    model: torch.nn.Module

    def load(self, folder: Path) -> None:
        self.config.model_path = str(folder)
        loader = DefaultModelLoader(LoadConfig())
        weights = loader._get_all_weights(self.config, self.model)
        loader.load_weights_only(self.model, weights, torch.device("cpu"))


@contextmanager
def playing(folder: Path, tp: int, ep: int, rank: int) -> Iterator[Rank]:
    """The model of the config in `folder`, as that rank builds it. Nothing is loaded yet."""
    saved = load_json(folder / CONFIG_FILE)
    name = saved["architectures"][0]
    module = importlib.import_module(f"sglang.srt.models.{MODULES[saved['model_type']]}")
    ModelRegistry.models[name] = getattr(module, name)
    places = {
        **dict.fromkeys(("tp", "attn_tp"), (rank, tp)),
        **{"moe_ep": (rank % ep, ep), "moe_tp": (rank // ep, tp // ep)},
        **dict.fromkeys(("pp", "attn_cp", "moe_dp"), (0, 1)),
    }
    stated = {f"{axis}_rank": place[0] for axis, place in places.items()} | {"attn_dp_rank": 0}
    groups = {f"{axis}_group": _group(*place) for axis, place in places.items()}
    with (
        runtime_context.get_context().override_server_args(tp_size=tp, ep_size=ep, device="cpu"),
        runtime_context.get_parallel().override(**stated, **groups),
        torch.no_grad(),
    ):
        config = ModelConfig(str(folder), dtype=saved["dtype"], trust_remote_code=False)
        loader = DefaultModelLoader(LoadConfig())
        yield Rank(config, loader.construct_model(model_config=config, device_config=DeviceConfig("cpu")))


def _group(rank: int, size: int) -> object:
    """Loading sends nothing."""
    return SimpleNamespace(
        cpu_group=None,
        rank_in_group=rank,
        world_size=size,
        is_first_rank=rank == 0,
        is_last_rank=rank == size - 1,
    )
