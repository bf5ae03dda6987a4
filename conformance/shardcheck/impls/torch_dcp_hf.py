"""DCP's Hugging Face writer on the source's ranks, then `consolidate_safetensors_files`."""

import struct
from pathlib import Path
from typing import Any

import torch
from torch.distributed.checkpoint._consolidate_hf_safetensors import consolidate_safetensors_files
from torch.distributed.checkpoint.hf_storage import HuggingFaceStorageWriter

from shardcheck.contract.errors import Unsupported, refusing
from shardcheck.kit import dcp
from shardcheck.kit.request import Request


class TorchDcpHf:
    version = torch.__version__

    def reshard(self, request: Request) -> dict[str, Any]:
        if request.statements:
            raise Unsupported("DCP has no statements")
        source = request.read_source(sees={"files", "boxes", "replicas"})
        if any(damage.kind == "swapped" for damage in source.damage):
            raise Unsupported("each shard file says where it belongs, so swapping two does no harm")
        if not source.fragments:
            raise Unsupported("consolidation needs a tensor")
        states = dcp.rank_states(source)
        shards, whole = request.output / "shards", request.output / "whole"
        with refusing(ValueError):
            dcp.save(states, lambda: _writer(shards))
        # The files are named shard-00001-..., counting ranks from 1.
        source.spoil({int(path.name.split("-")[1]) - 1: path for path in shards.glob("*.safetensors")})
        whole.mkdir()
        with refusing(ValueError, OSError, struct.error):
            consolidate_safetensors_files(str(shards), str(whole), dict.fromkeys(source.tensors, 1))
        return request.answer(whole)


def _writer(folder: Path) -> HuggingFaceStorageWriter:
    writer = HuggingFaceStorageWriter(str(folder), save_distributed=True)
    writer.sync_files = False
    return writer
