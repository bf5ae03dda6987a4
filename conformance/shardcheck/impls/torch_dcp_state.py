"""Resuming under FSDP2 as torch's tutorial does: `get_state_dict`, `dcp.load` and `set_state_dict`.

The answer is what the resumed run saves.
"""

from typing import Any

import torch
import torch._dynamo  # Or each rank would import it, for its optimizer.
from torch.distributed.checkpoint.api import CheckpointException
from torch.distributed.checkpoint.filesystem import FileSystemReader, FileSystemWriter
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from torch.distributed.checkpoint.state_dict_loader import load
from torch.distributed.checkpoint.state_dict_saver import save
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh
from torch.distributed.fsdp import fully_shard

from shardcheck.contract.errors import refusing
from shardcheck.forms.conversion import Side, conversion_of
from shardcheck.impls.forking import on_ranks
from shardcheck.impls.training import adam_for, blank_module
from shardcheck.kit.models import ModelRequest


class TorchDcpState:
    version = torch.__version__
    reads = writes = "dcp:optimizer=adam"

    def convert_model(self, request: ModelRequest) -> None:
        target = conversion_of(request.document).target

        def resume() -> None:
            module = blank_module(target.model)
            fully_shard(module, mesh=mesh_for(target))
            optimizer = adam_for(module, target.model)
            state = state_of(module, optimizer)
            with refusing(CheckpointException):
                load(state, storage_reader=FileSystemReader(request.checkpoint))
            set_state_dict(
                module, optimizer, model_state_dict=state["model"], optim_state_dict=state["optimizer"]
            )
            save(
                state_of(module, optimizer), storage_writer=FileSystemWriter(request.output, sync_files=False)
            )

        on_ranks(len(target.holding.ranks), resume)


def mesh_for(side: Side) -> DeviceMesh:
    world, replicas = side.form.settings["world"], side.form.settings["replicas"]
    sizes = {"ddp": replicas, "fsdp": world // replicas} if replicas > 1 else {"fsdp": world}
    return init_device_mesh("cpu", (*sizes.values(),), mesh_dim_names=(*sizes,))


def state_of(module: torch.nn.Module, optimizer: torch.optim.Optimizer) -> dict[str, Any]:
    return dict(zip(("model", "optimizer"), get_state_dict(module, optimizer), strict=True))
