"""DeepSpeed ZeRO 2 takes parameters that start at one address for tied, and zero_to_fp32 overwrites one.

save_checkpoint finds ties by data_ptr alone. A frozen view of the first rows of another frozen parameter has
its address, and so have any two empty parameters. The later one comes back as a copy of the earlier.

On a CPU, an engine first compiles its shared-memory collectives, and no setting turns that off. So the script
replaces `build_shm_op`, and gloo is used.

Seen in deepspeed 0.20.3. Stage 3 is not affected. Exits 1 while the fault is there.
"""

import os
import sys
import tempfile

os.environ.update(DS_ACCELERATOR="cpu", RANK="0", LOCAL_RANK="0", WORLD_SIZE="1")

import deepspeed
import torch
from deepspeed.utils.zero_to_fp32 import get_fp32_state_dict_from_zero_checkpoint

sys.modules["deepspeed.comm.torch"].build_shm_op = lambda: None

expected = torch.arange(6.0)
model = torch.nn.Module()
model.query = torch.nn.Parameter(expected[:2], requires_grad=False)
model.fused = torch.nn.Parameter(expected, requires_grad=False)
model.trained = torch.nn.Parameter(torch.ones(2))
config = {"train_micro_batch_size_per_gpu": 1, "zero_optimization": {"stage": 2, "reduce_bucket_size": 1000}}
with tempfile.TemporaryDirectory() as folder:
    torch.distributed.init_process_group("gloo", store=torch.distributed.HashStore(), rank=0, world_size=1)
    engine, *_ = deepspeed.initialize(
        model=model, optimizer=torch.optim.AdamW([model.trained]), config=config
    )
    engine.save_checkpoint(folder)
    actual = get_fp32_state_dict_from_zero_checkpoint(folder)["fused"]

print("expected:", expected.tolist())
print("actual:  ", actual.tolist())
sys.exit(int(actual.tolist() != expected.tolist()))
