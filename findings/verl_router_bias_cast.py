"""verl's FSDP merger casts DeepSeek-V3's float32 `e_score_correction_bias` to bfloat16.

`_load_and_merge_state_dicts` calls `.bfloat16()` on every entry, buffers too. transformers keeps this one in
float32 (`_keep_in_fp32_modules_strict`), as the published model does, since small differences between large
values choose the experts. Here four different biases all become 5, so the merged model routes differently.

Seen in verl 0.9.1. Exits 1 while the fault is there.
"""

import runpy
import sys
import tempfile

import torch
import torch.distributed as dist
import transformers
from safetensors.torch import load_file
from tokenizers import Tokenizer, models
from torch.distributed.fsdp import fully_shard
from verl.utils.checkpoint.fsdp_checkpoint_manager import FSDPCheckpointManager

NAME = "model.layers.0.mlp.gate.e_score_correction_bias"
sizes = {"hidden_size": 8, "moe_intermediate_size": 8, "num_attention_heads": 2, "num_key_value_heads": 2}
sizes |= {"num_hidden_layers": 1, "first_k_dense_replace": 0, "n_routed_experts": 4, "vocab_size": 16}
config = transformers.DeepseekV3Config(architectures=["DeepseekV3ForCausalLM"], **sizes)
model = transformers.DeepseekV3ForCausalLM(config)
expected = model.get_buffer(NAME).copy_(torch.tensor([5.001, 5.004, 5.008, 5.012])).tolist()
tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=Tokenizer(models.BPE()))

with tempfile.TemporaryDirectory() as folder:
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    fully_shard(model, mesh=dist.init_device_mesh("cpu", (1,), mesh_dim_names=("fsdp",)))
    contents = {"save_contents": ["model"], "load_contents": ["model"]}
    FSDPCheckpointManager(model, processing_class=tokenizer, checkpoint_config=contents).save_checkpoint(
        folder
    )
    sys.argv[1:] = ["merge", "--backend", "fsdp", "--local_dir", folder, "--target_dir", f"{folder}/merged"]
    runpy.run_module("verl.model_merger", run_name="__main__")
    actual = load_file(f"{folder}/merged/model.safetensors")[NAME].tolist()

print("expected:", expected)
print("actual:  ", actual)
sys.exit(int(actual != expected))
