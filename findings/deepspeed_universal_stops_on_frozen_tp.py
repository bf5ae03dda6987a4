"""DeepSpeed's ds_to_universal stops on an AutoTP save that has a frozen parameter.

AutoTP notes a pattern for every parameter that it cuts, but only trained ones have slices in the optimizer's
files. The converter then asserts that no pattern went unused. `--no_strict` turns that check off.

On a CPU, an engine first compiles its shared-memory collectives, and no setting turns that off. So the script
replaces `build_shm_op`, and gloo is used.

Seen in deepspeed 0.20.3, under stages 2 and 3. Exits 1 while the fault is there.
"""

import os
import runpy
import sys
import tempfile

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
    model[1].requires_grad_(False)
    specs = [
        {"patterns": [rf".*{n}\.weight$"], "partition_type": kind} for n, kind in enumerate(["column", "row"])
    ]
    cuts = {"use_default_specs": False, "layer_specs": specs}
    config = {"tensor_parallel": {"autotp_size": 2, "partition_config": cuts}}
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    config |= {
        "train_micro_batch_size_per_gpu": 1,
        "zero_optimization": {"stage": 2, "reduce_bucket_size": 1000},
    }
    engine, *_ = deepspeed.initialize(model=model, optimizer=torch.optim.AdamW(trained), config=config)
    engine.backward(engine(torch.ones(1, 4)).sum())
    engine.step()
    engine.save_checkpoint(folder, "step")


with tempfile.TemporaryDirectory() as folder:
    start_processes(save, (folder,), 2, start_method="fork")
    sys.argv[1:] = ["--input_folder", f"{folder}/step", "--output_folder", f"{folder}/universal"]
    sys.argv += ["--num_extract_workers", "1", "--num_merge_workers", "1"]
    try:
        runpy.run_module("deepspeed.checkpoint.ds_to_universal", run_name="__main__")
        actual = "it converts"
    except AssertionError as error:
        actual = f"AssertionError: {error}"

print("expected: it converts")
print("actual:  ", actual)
sys.exit(int(actual != "it converts"))
