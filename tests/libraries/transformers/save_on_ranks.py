"""Stock DCP saves a safetensors file as DTensors. Usage: torchrun ... save_on_ranks.py FILE FOLDER"""

import os
import sys

import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from safetensors.torch import load_file
from torch.distributed.tensor import Shard, distribute_tensor

dist.init_process_group("gloo")
mesh = dist.init_device_mesh("cpu", (dist.get_world_size(),))
state = {
    name: distribute_tensor(
        tensor, mesh, [Shard(tensor.dim() - 1 if "mlp" in name else 0)], src_data_rank=None
    )
    for name, tensor in load_file(sys.argv[1]).items()
}
dcp.save(state, storage_writer=dcp.FileSystemWriter(sys.argv[2], sync_files=False))
dist.barrier()
# gloo's threads live as long as the mesh, and one at work when Python exits aborts the process.
os._exit(0)
