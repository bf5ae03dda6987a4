"""The Megatron merger writes Mixtral's experts under names that transformers does not load, with no error.

It names every model's experts gate_proj, up_proj and down_proj, where Mixtral has w1, w3 and w2. The merged
folder loads with its experts freshly initialised.

So that no GPU is needed, the GPU calls are replaced, and the loaded state dict is given by hand.

Seen in 0.9.1, with transformers 5.10.4 and megatron-core 0.16.1. Exits 1 while the fault is there.
"""

import os
import sys
import tempfile
from unittest.mock import DEFAULT, patch

import torch
import torch.distributed as dist
from transformers import MixtralConfig, MixtralForCausalLM
from verl.model_merger import base_model_merger, megatron_model_merger

FC1, FC2 = torch.full((12, 4), 1.0, dtype=torch.bfloat16), torch.full((4, 6), 2.0, dtype=torch.bfloat16)
LOADED = {f"decoder.layers.0.mlp.experts.linear_fc1.weight{n}": FC1.clone() for n in range(2)}
LOADED |= {f"decoder.layers.0.mlp.experts.linear_fc2.weight{n}": FC2.clone() for n in range(2)}
GPU_CALLS = ("set_numa_affinity", "get_torch_device", "model_parallel_cuda_manual_seed")

dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
with (
    tempfile.TemporaryDirectory() as source,
    tempfile.TemporaryDirectory() as merged,
    patch.dict(os.environ, WORLD_SIZE="1"),
    patch.object(dist, "init_process_group"),
    patch.multiple(megatron_model_merger, **dict.fromkeys(GPU_CALLS, DEFAULT)),
    patch.multiple(base_model_merger, hf_tokenizer=lambda *a, **k: None, hf_processor=lambda *a, **k: None),
    patch.object(megatron_model_merger.MegatronModelMerger, "_load_state_dicts", return_value=[LOADED]),
):
    sizes = {"vocab_size": 8, "hidden_size": 4, "intermediate_size": 6, "num_hidden_layers": 1}
    sizes |= {"num_attention_heads": 2, "num_key_value_heads": 2, "num_local_experts": 2}
    MixtralConfig(**sizes, architectures=["MixtralForCausalLM"]).save_pretrained(source)
    config = base_model_merger.ModelMergerConfig(
        operation="merge",
        backend="megatron",
        local_dir=source,
        hf_model_config_path=source,
        target_dir=merged,
    )
    megatron_model_merger.MegatronModelMerger(config).merge_and_save()
    model = MixtralForCausalLM.from_pretrained(merged)

expected, actual = FC2[0].tolist(), model.model.layers[0].mlp.experts.down_proj[0, 0].tolist()
print("expected first row of expert 0's down projection:", expected)
print("actual:                                          ", actual)
sys.exit(actual != expected)
