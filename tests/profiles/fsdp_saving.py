"""Saving a case with real FSDP2, one file a rank, as verl does. A mesh axis `tp` is cut first."""

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import Shard, distribute_tensor

from tests.profiles.training import main, model_of


def save(case, folder):
    layout = case.request["source_layout"]
    names, sizes = zip(*layout["mesh"], strict=True)
    model, mesh = model_of(case), init_device_mesh("cpu", sizes, mesh_dim_names=names)
    for name, parameter in list(model.named_parameters()):
        parameter.requires_grad_("base_layer" not in name)
        if "tp" in names:
            cut = distribute_tensor(
                parameter, mesh["tp"], [Shard(dict(layout["placements"][name]["cuts"])["tp"])]
            )
            owner, _, leaf = name.rpartition(".")
            model.get_submodule(owner).register_parameter(leaf, torch.nn.Parameter(cut))
    fully_shard(model, mesh=mesh["fsdp"] if "tp" in names else mesh)
    name = f"model_world_size_{dist.get_world_size()}_rank_{dist.get_rank()}.pt"
    torch.save(model.state_dict(), folder / name)


if __name__ == "__main__":
    main(save)
