"""DeepSpeed's ds_to_universal converts a stage 2 save that lacks its last rank's file, and loses that state.

It takes the number of ranks from the files that it finds, though each says how many there were. If the
missing rank's share starts with a parameter, no size is wrong. The rest then get no moments, and for a master
the module's own copy, which in a 16-bit run is rounded.

On a CPU, an engine first compiles its shared-memory collectives, and no setting turns that off. So the script
replaces `build_shm_op`, and gloo is used.

Seen in deepspeed 0.20.3. Exits 1 while the fault is there.
"""

import os
import runpy
import sys
import tempfile
from pathlib import Path

os.environ.update(DS_ACCELERATOR="cpu", WORLD_SIZE="2")

import deepspeed
import torch
from torch.multiprocessing import start_processes

sys.modules["deepspeed.comm.torch"].build_shm_op = lambda: None


def save(rank, folder):
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank))
    torch.distributed.init_process_group(
        "gloo", init_method=f"file://{folder}/store", rank=rank, world_size=2
    )
    model = torch.nn.Sequential(torch.nn.Linear(4, 4, bias=False), torch.nn.Linear(4, 4, bias=False))
    config = {
        "train_micro_batch_size_per_gpu": 1,
        "zero_optimization": {"stage": 2, "reduce_bucket_size": 1000},
    }
    engine, *_ = deepspeed.initialize(
        model=model, optimizer=torch.optim.AdamW(model.parameters()), config=config
    )
    engine.backward(engine(torch.ones(1, 4)).sum())
    engine.step()
    engine.save_checkpoint(folder, "step")


with tempfile.TemporaryDirectory() as folder:
    start_processes(save, (folder,), 2, start_method="fork")
    Path(folder, "step/zero_pp_rank_1_mp_rank_00_optim_states.pt").unlink()
    sys.argv[1:] = ["--input_folder", f"{folder}/step", "--output_folder", f"{folder}/universal"]
    sys.argv += ["--num_extract_workers", "1", "--num_merge_workers", "1"]
    try:
        runpy.run_module("deepspeed.checkpoint.ds_to_universal", run_name="__main__")
        files = [file.name for file in Path(folder, "universal/zero/1.weight").iterdir()]
        actual = f"it converts, and 1.weight has only {files}"
    except (AssertionError, RuntimeError, ValueError):
        actual = "an error"

print("expected: an error")
print("actual:  ", actual)
sys.exit(int(actual != "an error"))
