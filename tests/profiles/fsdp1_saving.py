"""Real FSDP1 on four gloo ranks, saving one file a rank in each of its ways."""

import sys
import tempfile
from pathlib import Path

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import FullyShardedDataParallel as Fsdp
from torch.distributed.fsdp import ShardingStrategy, StateDictType
from torch.distributed.fsdp.wrap import ModuleWrapPolicy

from tests.profiles.training import join_gloo

RANKS = 4


def model():
    """Uneven shards, ranks that hold nothing of a tensor, and a buffer."""
    torch.manual_seed(0)
    module = torch.nn.Sequential(torch.nn.Linear(3, 7), torch.nn.Linear(7, 1))
    module.register_buffer("count", torch.tensor([5, 6]))
    return module


def save(rank, store, out):
    join_gloo(rank, RANKS, store)
    mesh = init_device_mesh("cpu", (2, 2))
    hybrid = {
        "sharding_strategy": ShardingStrategy.HYBRID_SHARD,
        "process_group": (mesh.get_group(1), mesh.get_group(0)),
    }
    for name, kind, options in [
        ("sharded", StateDictType.SHARDED_STATE_DICT, {}),
        ("hybrid", StateDictType.SHARDED_STATE_DICT, hybrid),
        ("mesh", StateDictType.SHARDED_STATE_DICT, {"device_mesh": init_device_mesh("cpu", (RANKS,))}),
        ("local", StateDictType.LOCAL_STATE_DICT, {}),
    ]:
        policy = ModuleWrapPolicy([torch.nn.Linear])
        wrapped = Fsdp(model(), device_id=torch.device("cpu"), auto_wrap_policy=policy, **options)
        (out / name).mkdir(exist_ok=True)
        with Fsdp.state_dict_type(wrapped, kind):
            torch.save(wrapped.state_dict(), out / name / f"model_rank_{rank}.pt")
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        arguments = (Path(scratch, "store"), Path(sys.argv[1]))
        torch.multiprocessing.start_processes(save, arguments, RANKS, start_method="fork")
