"""One rank of a vLLM engine on a CPU. Process groups and the choice of kernels are stand-ins."""

import importlib
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Self
from unittest import mock

import torch

from shardcheck.contract.text import load_json
from shardcheck.forms.description import Settings
from shardcheck.models.configs import CONFIG_FILE
from shardcheck.systems.vllm.layout import Place, places

# vLLM reads these as it is imported.
os.environ.update(VLLM_TARGET_DEVICE="cpu", VLLM_NO_USAGE_STATS="1", VLLM_HOST_IP="127.0.0.1")
os.environ.setdefault("VLLM_LOGGING_LEVEL", "ERROR")

import vllm
from vllm import config as configs
from vllm.distributed import parallel_state
from vllm.model_executor import model_loader
from vllm.model_executor.layers.fused_moe import config as moe_config
from vllm.model_executor.layers.fused_moe.oracle.fp8 import Fp8MoeBackend
from vllm.model_executor.layers.fused_moe.oracle.int_wna16 import WNA16MoEBackend
from vllm.model_executor.layers.fused_moe.oracle.mxfp4 import Mxfp4MoeBackend
from vllm.model_executor.layers.fused_moe.oracle.unquantized import (
    UnquantizedMoeBackend,
    _zero_intermediate_padding,
)
from vllm.model_executor.models import utils as model_utils
from vllm.platforms import current_platform
from vllm.utils.math_utils import round_up
from vllm.utils.torch_utils import set_default_torch_dtype

VERSION: str = vllm.__version__


class _NoKernel:
    def __init__(self, *arguments: object, **options: object) -> None:
        pass


class _AnyKernel:
    def is_xpu(self) -> bool:
        return True

    def __getattr__(self, name: str) -> Any:
        return getattr(current_platform, name)


_KERNEL_SIZES = (
    "vllm.model_executor.layers.fused_moe.unquantized_fused_moe_method"
    ".unquantized_round_up_hidden_size_and_intermediate_size"
)
_COMPRESSED = "quantization.compressed_tensors"
_KERNELS = {
    "fused_moe.unquantized_fused_moe_method.select_unquantized_moe_backend": (
        UnquantizedMoeBackend.CPU,
        None,
    ),
    "quantization.fp8.init_fp8_linear_kernel": _NoKernel(),
    "quantization.fp8.select_fp8_moe_backend": (Fp8MoeBackend.CPU, None),
    "quantization.mxfp4.select_mxfp4_moe_backend": (Mxfp4MoeBackend.CPU, None),
    "quantization.auto_gptq.choose_mp_linear_kernel": _NoKernel,
    "quantization.auto_gptq.select_wna16_moe_backend": (WNA16MoEBackend.CPU, None),
    "quantization.auto_awq.choose_mp_linear_kernel": _NoKernel,
    "quantization.auto_awq.select_wna16_moe_backend": (WNA16MoEBackend.CPU, None),
    f"{_COMPRESSED}.schemes.compressed_tensors_w8a16_fp8.init_wfp8_a16_linear_kernel": _NoKernel(),
    f"{_COMPRESSED}.schemes.compressed_tensors_wNa16.choose_mp_linear_kernel": _NoKernel,
    f"{_COMPRESSED}.compressed_tensors_moe.compressed_tensors_moe_wna16.select_wna16_moe_backend": (
        WNA16MoEBackend.CPU,
        None,
    ),
}


@dataclass(frozen=True)
class _Group:
    """Stands in for a process group. Loading sends nothing."""

    rank_in_group: int = 0
    world_size: int = 1

    @property
    def is_first_rank(self) -> bool:
        return self.rank_in_group == 0

    @property
    def is_last_rank(self) -> bool:
        return self.rank_in_group == self.world_size - 1

    @property
    def device_group(self) -> Self:
        return self

    def rank(self) -> int:
        return self.rank_in_group

    def size(self) -> int:
        return self.world_size


@dataclass(frozen=True)
class Rank:
    config: Any
    model: torch.nn.Module

    def load(self, folder: Path) -> None:
        self.config.model_config.model = str(folder)
        loader = model_loader.get_model_loader(self.config.load_config)
        loader.load_weights(self.model, self.config.model_config)

    def zero_padding(self) -> None:
        """vLLM does this to experts before it repacks them for a kernel that pads."""
        for module in self.model.modules():
            if hasattr(module, "w13_weight"):
                _zero_intermediate_padding(module.moe_config, module.w13_weight, module.w2_weight)


@contextmanager
def playing(folder: Path, settings: Settings, place: Place, load_format: str = "auto") -> Iterator[Rank]:
    """The model of the config in `folder`, as the rank at `place` builds it. Nothing is loaded yet."""
    tp, pp, dp = settings["tp"], settings["pp"], places(settings)[-1].dp + 1
    groups: dict[str, Any] = {
        "_TP": _Group(place.tp, tp),
        "_PP": _Group(place.pp, pp),
        "_DP": _Group(place.dp, dp),
        "_EP": _Group(place.dp * tp + place.tp, dp * tp),
        "_PCP": _Group(),
        "_DCP": _Group(),
    }
    with ExitStack() as stack:
        # vLLM's CPU platform sets variables for the workers that it would start.
        stack.enter_context(mock.patch.dict(os.environ))
        stack.enter_context(mock.patch.multiple(parallel_state, **groups))
        # vLLM remembers a stage's layers by its model's id(), which the next model here may get too.
        stack.enter_context(mock.patch.dict(model_utils._model_to_pp_missing_layer_names, clear=True))
        stack.enter_context(_pinned_kernels(settings["pad_experts"]))
        config = _config(folder, tp, pp, dp, settings["ep"] > 1, load_format)
        stack.enter_context(configs.set_current_vllm_config(config))
        stack.enter_context(set_default_torch_dtype(config.model_config.dtype))
        stack.enter_context(torch.no_grad())
        with _marking_unwritten_memory():
            model = model_loader.utils.initialize_model(config)
        yield Rank(config, model)


def _config(folder: Path, tp: int, pp: int, dp: int, deals_experts: bool, load_format: str) -> Any:
    saved = load_json(folder / CONFIG_FILE)
    _import_class(saved["architectures"][0])
    return configs.VllmConfig(
        # Left to itself, vLLM runs a float32 model in 16 bits.
        model_config=configs.ModelConfig(
            str(folder), dtype=saved["dtype"], skip_tokenizer_init=True, enforce_eager=True
        ),
        load_config=configs.LoadConfig(load_format=load_format, use_tqdm_on_load=False),
        parallel_config=configs.ParallelConfig(
            tensor_parallel_size=tp,
            pipeline_parallel_size=pp,
            data_parallel_size=dp,
            enable_expert_parallel=deals_experts,
        ),
    )


@cache
def _import_class(architecture: str) -> None:
    """vLLM would start a process to inspect a class that it has not imported."""
    listed = vllm.ModelRegistry.models[architecture]
    if not find_spec("torchvision"):
        # A multimodal class imports its processors, which are never run.
        for kind in ("image", "video"):
            for model in ("qwen2_vl", "qwen3_vl", "pixtral"):
                sys.modules[f"transformers.models.{model}.{kind}_processing_{model}"] = mock.MagicMock()
    found = getattr(importlib.import_module(listed.module_name), listed.class_name)
    vllm.ModelRegistry.register_model(architecture, found)


@contextmanager
def _pinned_kernels(pad_experts: int) -> Iterator[None]:
    """No kernel runs, and vLLM would find none without its compiled code, or for such small sizes."""
    with ExitStack() as stack:
        for chooser, choice in _KERNELS.items():
            stack.enter_context(mock.patch(f"vllm.model_executor.layers.{chooser}", return_value=choice))
        # The CPU has no kernel for experts without a gate, and vLLM checks that as it builds them.
        stack.enter_context(mock.patch.object(moe_config, "current_platform", _AnyKernel()))
        stack.enter_context(
            mock.patch(_KERNEL_SIZES, lambda _, hidden, rows: (hidden, round_up(rows, pad_experts)))
        )
        yield


@contextmanager
def _marking_unwritten_memory() -> Iterator[None]:
    """`torch.empty` gives NaN, so a parameter that no loader writes is the same in every run."""
    before = torch.are_deterministic_algorithms_enabled()
    torch.use_deterministic_algorithms(True)
    try:
        yield
    finally:
        torch.use_deterministic_algorithms(before)
