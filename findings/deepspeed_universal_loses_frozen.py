"""DeepSpeed's universal load leaves frozen parameters at their initial values, with no warning.

With `load_universal`, `_load_checkpoint` skips `load_module_state_dict`, which is what restores
`frozen_param_fragments`. It restores the buffers by themselves, and the optimizer restores what it
trains. Nothing restores the rest, though `ds_to_universal` keeps them in the model states that it copies.
A run whose frozen weights come from the checkpoint alone resumes with random ones.

On a CPU, an engine first compiles its shared-memory collectives, and no setting turns that off. So the script
replaces `build_shm_op`, and gloo is used.

Seen in deepspeed 0.20.3, under stages 2 and 3. Exits 1 while the fault is there.
"""

import os
import runpy
import sys
import tempfile

os.environ.update(DS_ACCELERATOR="cpu", RANK="0", LOCAL_RANK="0", WORLD_SIZE="1")

import deepspeed
import torch

sys.modules["deepspeed.comm.torch"].build_shm_op = lambda: None


def engine_with(frozen_value, **config):
    model = torch.nn.Linear(2, 2)
    model.weight.requires_grad_(False).fill_(frozen_value)
    config |= {
        "train_micro_batch_size_per_gpu": 1,
        "zero_optimization": {"stage": 2, "reduce_bucket_size": 1000},
    }
    return deepspeed.initialize(model=model, optimizer=torch.optim.AdamW([model.bias]), config=config)[0]


with tempfile.TemporaryDirectory() as folder:
    torch.distributed.init_process_group("gloo", store=torch.distributed.HashStore(), rank=0, world_size=1)
    saved = engine_with(7.0)
    saved.backward(saved(torch.ones(2)).sum())
    saved.step()
    saved.save_checkpoint(folder, "step")
    sys.argv[1:] = ["--input_folder", f"{folder}/step", "--output_folder", f"{folder}/universal"]
    sys.argv += ["--num_extract_workers", "1", "--num_merge_workers", "1"]
    runpy.run_module("deepspeed.checkpoint.ds_to_universal", run_name="__main__")
    resumed = engine_with(0.0, checkpoint={"load_universal": True})
    resumed.load_checkpoint(folder)

assert torch.equal(resumed.module.bias, saved.module.bias)
expected, actual = saved.module.weight.tolist(), resumed.module.weight.tolist()
print("expected:", expected)
print("actual:  ", actual)
sys.exit(int(actual != expected))
