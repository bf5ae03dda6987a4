"""XTuner's merger of ZeRO folders rounds every buffer to float16, whatever dtype it is asked for.

`_get_state_dict_from_zero_checkpoint` gives `dtype` to `parse_optim_states`, but calls `parse_model_states`
without it, and that function's default is float16. DeepSeek-V3's router bias is such a buffer.

On a CPU, an engine first compiles its shared-memory collectives, and no setting turns that off. So the script
replaces `build_shm_op`, and gloo is used.

Seen in xtuner 0.2.0. Exits 1 while the fault is there.
"""

import os
import runpy
import sys
import tempfile
from importlib.metadata import distribution

os.environ.update(DS_ACCELERATOR="cpu", RANK="0", LOCAL_RANK="0", WORLD_SIZE="1")

import deepspeed
import torch

sys.modules["deepspeed.comm.torch"].build_shm_op = lambda: None
# The file needs only DeepSpeed, while its package imports a whole trainer.
merger = runpy.run_path(str(distribution("xtuner").locate_file("xtuner/utils/zero_to_any_dtype.py")))

model = torch.nn.Linear(2, 2)
model.register_buffer("score_bias", torch.tensor([5.0009765625, 5.001953125]))
config = {"train_micro_batch_size_per_gpu": 1, "zero_optimization": {"stage": 2, "reduce_bucket_size": 1000}}
with tempfile.TemporaryDirectory() as folder:
    torch.distributed.init_process_group("gloo", store=torch.distributed.HashStore(), rank=0, world_size=1)
    engine, *_ = deepspeed.initialize(
        model=model, optimizer=torch.optim.AdamW(model.parameters()), config=config
    )
    engine.save_checkpoint(folder)
    merged = merger["get_state_dict_from_zero_checkpoint"](folder, dtype=torch.float32)

expected, actual = ((each.dtype, each.tolist()) for each in (model.score_bias, merged["score_bias"]))
print("expected:", *expected)
print("actual:  ", *actual)
sys.exit(int(actual != expected))
