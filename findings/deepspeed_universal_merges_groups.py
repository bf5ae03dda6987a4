"""Under ZeRO stage 3, DeepSpeed's universal load gives every parameter group the first group's settings.

`load_hp_checkpoint_state_from_checkpoint_dir_stage3` copies `param_groups[0]` onto each group. With the usual
two groups, norms and biases begin to decay once a run is resumed. Stage 2 restores each group's own.

On a CPU, an engine first compiles its shared-memory collectives, and no setting turns that off. So the script
replaces `build_shm_op`, and gloo is used.

Seen in deepspeed 0.20.3. Exits 1 while the fault is there.
"""

import os
import runpy
import sys
import tempfile

os.environ.update(DS_ACCELERATOR="cpu", RANK="0", LOCAL_RANK="0", WORLD_SIZE="1")

import deepspeed
import torch

sys.modules["deepspeed.comm.torch"].build_shm_op = lambda: None


def new_engine(**config):
    model = torch.nn.Linear(2, 2)
    groups = [{"params": [model.weight], "weight_decay": 0.1}, {"params": [model.bias], "weight_decay": 0.0}]
    config |= {
        "train_micro_batch_size_per_gpu": 1,
        "zero_optimization": {"stage": 3, "reduce_bucket_size": 1000},
    }
    return deepspeed.initialize(model=model, optimizer=torch.optim.AdamW(groups), config=config)[0]


with tempfile.TemporaryDirectory() as folder:
    torch.distributed.init_process_group("gloo", store=torch.distributed.HashStore(), rank=0, world_size=1)
    saved = new_engine()
    saved.backward(saved(torch.ones(2)).sum())
    saved.step()
    saved.save_checkpoint(folder, "step")
    sys.argv[1:] = ["--input_folder", f"{folder}/step", "--output_folder", f"{folder}/universal"]
    sys.argv += ["--num_extract_workers", "1", "--num_merge_workers", "1"]
    runpy.run_module("deepspeed.checkpoint.ds_to_universal", run_name="__main__")
    resumed = new_engine(checkpoint={"load_universal": True})
    resumed.load_checkpoint(folder)

expected, actual = ([group["weight_decay"] for group in e.optimizer.param_groups] for e in (saved, resumed))
print("expected:", expected)
print("actual:  ", actual)
sys.exit(int(actual != expected))
