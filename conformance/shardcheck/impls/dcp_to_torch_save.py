"""PyTorch's converter from a DCP folder to one `torch.save` file."""

from typing import Any

import torch
from torch.distributed.checkpoint.api import CheckpointException
from torch.distributed.checkpoint.format_utils import dcp_to_torch_save

import shardcheck


class DcpToTorchSave:
    version = torch.__version__
    profile = "fsdp2"

    def reshard(self, request: shardcheck.Request) -> dict[str, Any]:
        if request.statements:
            raise shardcheck.Unsupported("it converts no tensor")
        folder, merged = request.write_dcp(), request.output / "model.pt"
        with shardcheck.refusing(CheckpointException):
            dcp_to_torch_save(folder, merged)
        return request.answer(merged)
