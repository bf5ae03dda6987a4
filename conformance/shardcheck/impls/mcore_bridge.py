"""mcore-bridge, which ms-swift uses: its model loads a torch_dist save, and `save_weights` exports that."""

import importlib
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from importlib.metadata import version
from typing import Any
from unittest.mock import MagicMock, patch

from megatron.core import dist_checkpointing, parallel_state
from megatron.core.dist_checkpointing.core import CheckpointingException
from megatron.core.extensions import transformer_engine as extension
from megatron.core.transformer.moe.experts import GroupedMLPSubmodules, TEGroupedMLP
from megatron.core.utils import get_te_version
from torch.distributed.checkpoint.api import CheckpointException
from torch.overrides import TorchFunctionMode
from transformers import AutoConfig

from shardcheck.contract.errors import refusing
from shardcheck.impls.collective_steps import unanimously
from shardcheck.impls.megatron_on_cpu import layers, model_parallel, stand_ins
from shardcheck.kit.models import ModelRequest

# Imported for kernels, and for a lock around downloads.
_ABSENT = (
    *("transformer_engine", "transformer_engine.pytorch", "transformer_engine.pytorch.attention"),
    *("datasets.utils.filelock", "modelscope.hub.utils.utils"),
)
# It tells layers apart by these classes.
_LAYERS: dict[str, Any] = {
    "TENorm": layers.Norm,
    "TELinear": layers.Duplicated,
    "TELayerNormColumnParallelLinear": layers.NormAndColumn,
    "TEGroupedLinear": type("Unused", (), {}),
}
_MTP = "megatron.core.transformer.multi_token_prediction"


def _imported() -> Any:
    # Megatron and PEFT look only once, and must not take the stand-in for TransformerEngine.
    get_te_version()
    importlib.import_module("peft")
    sys.modules.update(dict.fromkeys(_ABSENT, MagicMock()))
    try:
        with patch.multiple(extension, **_LAYERS):
            importlib.import_module("mcore_bridge.model")
            return importlib.import_module("mcore_bridge")
    finally:
        for name in _ABSENT:
            del sys.modules[name]


mcore_bridge = _imported()


class McoreBridge:
    name = "mcore-bridge"
    version = version("mcore-bridge")
    distributed = True
    reads, writes = "megatron-dist", "hf"
    models = ("llama", "qwen2", "qwen3", "qwen3-moe", "deepseek-v3", "glm4-moe", "gpt-oss")

    def convert_model(self, request: ModelRequest) -> None:
        with _on_cpu(request):
            config = _config(request)
            chunks = mcore_bridge.get_mcore_model(config)
            unanimously(lambda: _load(chunks, request))
            config.bridge.save_weights(chunks, str(request.output))


def _load(chunks: list[Any], request: ModelRequest) -> None:
    wanted = {f"model{number}": _tensors_of(chunk) for number, chunk in enumerate(chunks)}
    with refusing(CheckpointingException, CheckpointException):
        loaded = dist_checkpointing.load(wanted, str(request.checkpoint))
    for name, chunk in zip(wanted, chunks, strict=True):
        chunk.load_state_dict(loaded[name], strict=False)


def _tensors_of(chunk: Any) -> dict[str, Any]:
    """Without TransformerEngine's own state. The load fails if the save lacks one of these."""
    group = parallel_state.get_data_parallel_group(with_context_parallel=True)
    state = chunk.sharded_state_dict(metadata={"dp_cp_group": group})
    return {name: piece for name, piece in state.items() if "_extra_state" not in name}


def _config(request: ModelRequest) -> Any:
    settings, stated = request.source_form.settings, AutoConfig.from_pretrained(request.model)
    own = mcore_bridge.hf_to_mcore_config(stated)
    return mcore_bridge.ModelConfig(
        **own,
        params_dtype=stated.dtype,
        use_cpu_initialization=True,
        gradient_accumulation_fusion=False,
        mtp_num_layers=request.config.get("num_nextn_predict_layers") or None,
        tensor_model_parallel_size=settings["tp"],
        sequence_parallel=False,
        pipeline_model_parallel_size=settings["pp"],
        virtual_pipeline_model_parallel_size=settings["vpp"] if settings["vpp"] > 1 else None,
        expert_model_parallel_size=settings["ep"],
        expert_tensor_parallel_size=settings["etp"],
        num_layers_in_first_pipeline_stage=settings["first_stage"],
        num_layers_in_last_pipeline_stage=settings["last_stage"],
    )


class _Provider(layers.Provider):
    """With the signatures of megatron-core 0.21."""

    def __init__(self, **options: Any) -> None:
        super().__init__()

    def layer_norm(self, *kind: Any, **options: Any) -> type:
        return layers.Norm

    def grouped_mlp_modules(self, is_grouped: bool, is_legacy: bool = False) -> Any:
        linears = GroupedMLPSubmodules(linear_fc1=layers.GroupedColumn, linear_fc2=layers.GroupedRow)
        return partial(TEGroupedMLP, submodules=linears)


class _CudaIsCpu(TorchFunctionMode):
    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        def here(value: Any) -> Any:
            return "cpu" if isinstance(value, str) and value == "cuda" else value

        return function(*map(here, args), **{key: here(value) for key, value in (kwargs or {}).items()})


@contextmanager
def _on_cpu(request: ModelRequest) -> Iterator[None]:
    with (
        stand_ins(),
        patch("megatron.core.extensions.transformer_engine_spec_provider.TESpecProvider", _Provider),
        patch("megatron.core.models.gpt.gpt_layer_specs.require"),
        patch(f"{_MTP}.is_inference_column_parallel_linear", lambda layer: False),
        # It keeps the first group that it makes, which would be another case's.
        patch.multiple("mcore_bridge.bridge.gpt_bridge", EP_PP_SIZE=None, EP_PP_GROUP=None, EP_PP_RANK=None),
        model_parallel(request.source_form.settings),
        _CudaIsCpu(),
    ):
        yield
