"""The Megatron merger writes Mixtral's experts under names that transformers does not load, with no error.

It names every model's experts gate_proj, up_proj and down_proj, where Mixtral has w1, w3 and w2. The merged
folder loads with its experts freshly initialised.

To see it: `python -m verl.model_merger merge --backend megatron` on a Mixtral checkpoint. The merger does not
run on a CPU, since it needs NCCL and TransformerEngine. So this replaces its GPU calls, and gives it a model
that has only two experts' weights, under TransformerEngine's names. The save, load and merge are real.

Seen in verl 0.9.1, with transformers 5.10.4 and megatron-core 0.16.1. Exits 1 while the fault is there.
"""

import os
import sys
import tempfile
from types import SimpleNamespace
from unittest.mock import DEFAULT, patch

import torch
import torch.distributed as dist
from megatron.core import dist_checkpointing
from tokenizers import Tokenizer, models
from transformers import MixtralConfig, MixtralForCausalLM, PreTrainedTokenizerFast
from verl.model_merger import megatron_model_merger
from verl.model_merger.base_model_merger import ModelMergerConfig
from verl.utils.megatron_utils import get_model_dist_checkpoint_path

SHAPES = {
    f"decoder.layers.0.mlp.experts.{layer}.weight{expert}": shape
    for layer, shape in {"linear_fc1": (12, 4), "linear_fc2": (4, 6)}.items()
    for expert in range(2)
}
GPU_CALLS = ("set_numa_affinity", "get_torch_device", "model_parallel_cuda_manual_seed", "hf_to_mcore_config")


def experts(value):
    sharded = dist_checkpointing.ShardedTensor.from_rank_offsets
    return {name: sharded(name, torch.full(shape, value).bfloat16()) for name, shape in SHAPES.items()}


if __name__ == "__main__":
    blank = SimpleNamespace(sharded_state_dict=lambda: experts(0.0))
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    with (
        tempfile.TemporaryDirectory() as source,
        tempfile.TemporaryDirectory() as merged,
        patch.dict(os.environ, WORLD_SIZE="1"),
        patch.object(dist, "init_process_group"),
        patch.multiple(torch.cuda, current_device=lambda: "cpu", synchronize=lambda: None),
        patch.multiple(
            megatron_model_merger, **dict.fromkeys(GPU_CALLS, DEFAULT), get_model=lambda **_: [blank]
        ),
    ):
        sizes = {"vocab_size": 8, "hidden_size": 4, "intermediate_size": 6, "num_hidden_layers": 1}
        sizes |= {"num_attention_heads": 2, "num_key_value_heads": 2, "num_local_experts": 2}
        MixtralConfig(**sizes, architectures=["MixtralForCausalLM"]).save_pretrained(source)
        PreTrainedTokenizerFast(tokenizer_object=Tokenizer(models.BPE())).save_pretrained(source)
        dist_checkpointing.save({"model": experts(2.0)}, get_model_dist_checkpoint_path(source))
        config = ModelMergerConfig(
            operation="merge",
            backend="megatron",
            local_dir=source,
            hf_model_config_path=source,
            target_dir=merged,
        )
        megatron_model_merger.MegatronModelMerger(config).merge_and_save()
        model = MixtralForCausalLM.from_pretrained(merged)

    expected, actual = [2.0] * 6, model.model.layers[0].mlp.experts.down_proj[0, 0].tolist()
    print("expected first row of expert 0's down projection:", expected)
    print("actual:                                          ", actual)
    sys.exit(actual != expected)
