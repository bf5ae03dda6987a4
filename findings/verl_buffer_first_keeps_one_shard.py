"""verl's FSDP merger writes only rank 0's shard of every tensor, if a buffer's name sorts first.

`_extract_device_mesh_info` looks for the mesh in that one entry. A buffer is no DTensor, so it falls back to
`np.array([world_size])`, whose length, 1, is then taken for the number of shards. The command exits 0. With
replicas, the same guess ends in `assert len(placements) == 1`. Looking for the first DTensor would fix both.

Seen in verl 0.9.1, with a Llama that has a buffer named `ema_decay`, on 2 ranks. Exits 1 while the fault is
there.
"""

import os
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

os.environ["GLOO_SOCKET_IFNAME"] = "lo"
sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
config = transformers.LlamaConfig(vocab_size=16, architectures=["LlamaForCausalLM"], **sizes)
model = transformers.LlamaForCausalLM(config)
model.register_buffer("ema_decay", torch.ones(1))
tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=Tokenizer(models.BPE()))


def save(rank, folder):
    dist.init_process_group("gloo", init_method=f"file://{folder}/store", rank=rank, world_size=2)
    fully_shard(model, mesh=dist.init_device_mesh("cpu", (2,), mesh_dim_names=("fsdp",)))
    contents = {"save_contents": ["model"], "load_contents": ["model"]}
    FSDPCheckpointManager(model, processing_class=tokenizer, checkpoint_config=contents).save_checkpoint(
        folder
    )


with tempfile.TemporaryDirectory() as folder:
    torch.multiprocessing.start_processes(save, (folder,), 2, start_method="fork")
    sys.argv[1:] = ["merge", "--backend", "fsdp", "--local_dir", folder, "--target_dir", f"{folder}/merged"]
    runpy.run_module("verl.model_merger", run_name="__main__")
    actual = load_file(f"{folder}/merged/model.safetensors")["lm_head.weight"].shape

print("expected:", model.lm_head.weight.shape)
print("actual:  ", actual)
sys.exit(int(actual != model.lm_head.weight.shape))
