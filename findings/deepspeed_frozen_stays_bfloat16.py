"""DeepSpeed's get_fp32_state_dict_from_zero_checkpoint returns frozen parameters in bfloat16.

It promises "a single fp32 consolidated state_dict", and widens the buffers, but hands frozen parameters on as
they were saved. Their values are right. The zero_to_fp32.py command casts afterwards and is not affected.

On a CPU, an engine first compiles its shared-memory collectives, and no setting turns that off. So the script
replaces `build_shm_op`, and gloo is used.

Seen in deepspeed 0.20.3, under stages 2 and 3. Exits 1 while the fault is there.
"""

import os
import sys
import tempfile

os.environ.update(DS_ACCELERATOR="cpu", RANK="0", LOCAL_RANK="0", WORLD_SIZE="1")

import deepspeed
import torch
from deepspeed.utils.zero_to_fp32 import get_fp32_state_dict_from_zero_checkpoint

sys.modules["deepspeed.comm.torch"].build_shm_op = lambda: None

model = torch.nn.Linear(2, 2)
model.weight.requires_grad_(False)
config = {
    "train_micro_batch_size_per_gpu": 1,
    "bf16": {"enabled": True},
    "zero_optimization": {"stage": 3, "reduce_bucket_size": 1000},
}
with tempfile.TemporaryDirectory() as folder:
    torch.distributed.init_process_group("gloo", store=torch.distributed.HashStore(), rank=0, world_size=1)
    engine, *_ = deepspeed.initialize(model=model, optimizer=torch.optim.AdamW([model.bias]), config=config)
    engine.save_checkpoint(folder)
    actual = get_fp32_state_dict_from_zero_checkpoint(folder)["weight"].dtype

print("expected:", torch.float32)
print("actual:  ", actual)
sys.exit(int(actual != torch.float32))
