"""mbridge's `export_weights` and `load_weights`, on real ranks and on the model that it builds itself."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from importlib.metadata import version
from io import StringIO
from typing import Any
from unittest.mock import Mock, patch

import safetensors
import torch
from mbridge import AutoBridge
from mbridge.models import Qwen2Bridge
from transformers import AutoConfig

from shardcheck.contract.errors import Unsupported, refusing
from shardcheck.forms.conversion import conversion_of
from shardcheck.forms.form import Form
from shardcheck.impls.collective_steps import unanimously
from shardcheck.impls.megatron_on_cpu import by_chunk, model_parallel, stand_ins
from shardcheck.kit.models import ModelRequest
from shardcheck.systems.megatron.layout import run_for

_DEEPSEEK = "deepseek_v3"
_DEQUANTISER = "mbridge.models.ext.deepseek_v3"


class _Mbridge:
    version = version("mbridge")
    distributed = True
    models = ("llama", "qwen2", "qwen3", "mixtral", "qwen3-moe", "deepseek-v3", "glm4-moe")


class Export(_Mbridge):
    name = "mbridge-export"
    # It reads the ranks' memory, and only this form has more expert TP than TP among its cases.
    reads, writes = "megatron-dist", "hf"

    def convert_model(self, request: ModelRequest) -> dict[str, torch.Tensor]:
        if request.document["missing_ranks"]:
            raise Unsupported("a running model lacks no rank")
        form, config = request.source_form, _config(request)
        model = conversion_of(request.document).source.model
        vocabulary, padded = config.vocab_size, run_for(model, form.settings).padded_vocab
        if is_padded_by_us := config.model_type == _DEEPSEEK:
            config.vocab_size = padded
        with _built(config, form) as (bridge, chunks):
            unanimously(lambda: _fill(chunks, request))
            exported = dict(bridge.export_weights(chunks))
        for name in ("model.embed_tokens.weight", "lm_head.weight") if is_padded_by_us else ():
            exported[name] = exported[name][:vocabulary]
        return exported


class Import(_Mbridge):
    name = "mbridge-import"
    reads, writes = "hf", "megatron"

    def convert_model(self, request: ModelRequest) -> dict[str, torch.Tensor]:
        config, form = _config(request), request.target_form
        is_as_published = config.dtype == torch.bfloat16 and request.source_form.settings["files"] > 1
        if config.model_type == _DEEPSEEK and not is_as_published:
            raise Unsupported("mbridge loads DeepSeek-V3 only as published: in bfloat16, with an index")
        with _built(config, form) as (bridge, chunks), _reading_on_cpu(), refusing(ValueError):
            bridge.load_weights(chunks, str(request.checkpoint))
            return by_chunk(chunks)


def _config(request: ModelRequest) -> Any:
    if request.config.get("num_nextn_predict_layers"):
        raise Unsupported("mbridge knows an MTP layer only after 61 others")
    if request.config["model_type"] == "glm4_moe" and request.config["n_shared_experts"] > 1:
        raise Unsupported("mbridge builds GLM-4.5 only as published, with one shared expert")
    return AutoConfig.from_pretrained(request.model)


@contextmanager
def _built(config: Any, form: Form) -> Iterator[tuple[Any, list[Any]]]:
    settings = form.settings
    if config.num_key_value_heads < settings["tp"]:
        raise Unsupported("the megatron-core that mbridge needs has no more ranks than KV heads")
    if config.model_type == _DEEPSEEK and settings["tp"] > 1:
        raise Unsupported("the megatron-core that mbridge needs still cuts MLA's down projections")
    # DeepSeek-V3's bridge takes no multiple.
    multiple = None if config.model_type == _DEEPSEEK else settings["vocab_multiple"] * settings["tp"]
    # A model leaves its mark on both, which would spoil later cases in this process.
    with (
        patch.dict(Qwen2Bridge._DIRECT_MAPPING),
        patch.dict(os.environ),
        stand_ins(),
        model_parallel(settings),
    ):
        bridge = AutoBridge.from_config(config, dtype=config.dtype, make_vocab_size_divisible_by=multiple)
        bridge.set_extra_args(
            use_cpu_initialization=True,
            num_layers_in_first_pipeline_stage=settings["first_stage"],
            num_layers_in_last_pipeline_stage=settings["last_stage"],
        )
        with redirect_stdout(StringIO()):
            chunks = bridge.get_model(bf16=config.dtype == torch.bfloat16)
        yield bridge, chunks


def _fill(chunks: list[Any], request: ModelRequest) -> None:
    for number, chunk in enumerate(chunks):
        held = request.state_dict(request.rank, number)
        if by_chunk([chunk]).keys() - held.keys():
            raise Unsupported("a running model lacks no tensor")
        chunk.load_state_dict(held)


@contextmanager
def _reading_on_cpu() -> Iterator[None]:
    """DeepSeek-V3's reader opens its files on a GPU, and imports a triton kernel that only FP8 needs."""

    def opened(path: str, framework: str, device: str) -> Any:
        return safetensors.safe_open(path, framework)

    sys.modules.setdefault(f"{_DEQUANTISER}.kernel", Mock())
    with patch(f"{_DEQUANTISER}.dequant_fp8_safetensor_io.safe_open", opened):
        try:
            yield
        finally:
            # The reader leaves it at bfloat16 when it raises.
            torch.set_default_dtype(torch.float32)
