"""verl's Megatron merger, as `python -m verl.model_merger merge --backend megatron` runs it on one rank."""

import os
import shutil
import tempfile
from contextlib import redirect_stdout
from functools import partial
from importlib.metadata import version
from io import StringIO
from pathlib import Path
from unittest.mock import DEFAULT, patch

import torch.distributed as dist
from megatron.core import parallel_state
from megatron.core.dist_checkpointing.core import CheckpointingException
from torch.distributed.checkpoint.api import CheckpointException
from verl.model_merger import megatron_model_merger
from verl.model_merger.base_model_merger import ModelMergerConfig

from shardcheck.contract.errors import Unsupported, refusing
from shardcheck.impls.megatron_on_cpu import stand_ins
from shardcheck.kit.models import ModelRequest

_GPU_CALLS = ("set_numa_affinity", "get_torch_device", "model_parallel_cuda_manual_seed")
# Mixtral's config asks for it, though nothing is run.
_ROTARY_KERNEL = "megatron.core.models.common.embeddings.rope_utils.fused_apply_rotary_pos_emb"


class VerlMegatron:
    name = "verl-megatron"
    version = version("verl")
    reads, writes = "megatron-dist", "hf"
    output_dtype = "bfloat16"
    models = ("llama", "qwen2", "qwen3", "mixtral", "qwen3-moe", "deepseek-v3")

    def convert_model(self, request: ModelRequest) -> None:
        if request.config.get("num_nextn_predict_layers"):
            raise Unsupported("verl's merger says that it does not support MTP")
        store = dist.HashStore()  # type: ignore[attr-defined]
        alone = partial(dist.init_process_group, "gloo", store=store, rank=0, world_size=1)
        with (
            tempfile.TemporaryDirectory() as folder,
            patch.dict(os.environ),
            stand_ins(),
            patch.multiple(megatron_model_merger, **dict.fromkeys(_GPU_CALLS, DEFAULT)),
            patch.object(dist, "init_process_group", lambda backend: alone()),
            patch(_ROTARY_KERNEL),
            redirect_stdout(StringIO()),
        ):
            shutil.copytree(request.checkpoint, Path(folder, "model", "dist_ckpt"))
            config = ModelMergerConfig(
                operation="merge",
                backend="megatron",
                local_dir=folder,
                hf_model_config_path=str(request.model),
                target_dir=str(request.output),
                tie_word_embedding=request.config["tie_word_embeddings"],
                use_cpu_initialization=True,
            )
            try:
                with refusing(CheckpointingException, CheckpointException):
                    megatron_model_merger.MegatronModelMerger(config).merge_and_save()
            finally:
                parallel_state.destroy_model_parallel()
                if dist.is_initialized():
                    dist.destroy_process_group()
