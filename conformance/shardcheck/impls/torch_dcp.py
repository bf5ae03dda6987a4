"""torch.distributed.checkpoint: its stock save on the source ranks, then its stock load on the targets."""

import warnings
from typing import Any

import torch
from torch.distributed.checkpoint.api import CheckpointException
from torch.distributed.checkpoint.filesystem import FileSystemReader, FileSystemWriter
from torch.distributed.checkpoint.state_dict_loader import load

from shardcheck.contract.errors import Unsupported, refusing
from shardcheck.kit import dcp
from shardcheck.kit.padding import destination, padded
from shardcheck.kit.request import Request
from shardcheck.layouts.grouping import grouped
from shardcheck.tensors.arrays import to_torch


class TorchDcp:
    version = torch.__version__

    def reshard(self, request: Request) -> dict[str, Any]:
        if request.statements:
            raise Unsupported("DCP has no statements")
        source = request.read_source(sees={"files", "file_list", "boxes", "replicas", "targets"})
        saved = dcp.rank_states(source)
        wanted = {target: dcp.HeldBox(target, to_torch(destination(target))) for target in request.targets}
        by_rank = grouped(wanted, lambda target: target.rank)
        loaded = [dcp.state_dict_of(wanted[target] for target in targets) for targets in by_rank]

        folder = request.output / "dcp"
        with refusing(ValueError):
            dcp.save(saved, lambda: FileSystemWriter(folder, sync_files=False))
        source.spoil(dcp.rank_files(source, folder))
        for state in loaded:
            # It warns at each call that there is no process group.
            with refusing(CheckpointException), warnings.catch_warnings(action="ignore"):
                load(state, storage_reader=FileSystemReader(folder), no_dist=True)
        return {target.payload_key: padded(target, shard.tensor) for target, shard in wanted.items()}
