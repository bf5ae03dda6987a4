"""Checkpoints that the stock libraries wrote, and what they hold."""

import json
import warnings
from pathlib import Path

import tomli_w
import torch
import torch.distributed.checkpoint as dcp
from safetensors.torch import save_file
from torch.distributed.checkpoint.metadata import ChunkStorageMetadata, MetadataIndex, TensorProperties
from torch.distributed.checkpoint.planner import TensorWriteData, WriteItem, WriteItemType

from shardcheck.tensors.arrays import to_numpy
from shardcheck.tensors.digests import describe
from tests.helpers import python


def model():
    generator = torch.Generator().manual_seed(1)
    return {
        "embed.weight": torch.randn(7, 6, generator=generator).bfloat16(),
        "proj.weight": torch.randn(6, 10, generator=generator),
        "square.weight": torch.randn(5, 5, generator=generator),
        "norm.bias": torch.randn(6, generator=generator).half(),
        "steps": torch.tensor(2**53 + 1),
        "mask": torch.tensor([True, False, True]),
        "nothing": torch.zeros(0, 3),
    }


LAYOUT = {
    "mesh": {"tp": 3},
    "shard": [{"match": "embed.*", "dims": {"tp": 0}}, {"match": "*.weight", "dims": {"tp": 1}}],
}
LAYOUTS = {
    "whole": {},
    "uneven": LAYOUT,
    "empty tails": {**LAYOUT, "mesh": {"tp": 9}},
    "tiles and replicas": {
        "mesh": {"dp": 2, "a": 2, "b": 3},
        "shard": [{"match": "*.weight", "dims": {"a": 0, "b": 1}}],
    },
    "padded": {
        "mesh": {"tp": 4},
        "shard": [{"match": "*.weight", "dims": {"tp": 1}, "pad_to": 4, "before": [9, 1], "after": [0, 2]}],
    },
    "sections": {"mesh": {"tp": 2}, "shard": [{"match": "proj.*", "dims": {"tp": 1}, "sections": [4, 4, 2]}]},
    "flat": {**LAYOUT, "mesh": {"tp": 2, "dp": 3}, "flat": [{"match": "*", "over": "dp", "align": 4}]},
    "flat each": {"mesh": {"dp": 4}, "flat": [{"match": "*.weight", "over": "dp", "joined": False}]},
}


def fragments(folder):
    return json.loads((folder / "manifest.json").read_text())["fragments"]


def described(tensors):
    return {name: describe(to_numpy(tensor)) for name, tensor in tensors.items()}


def write_layout(folder, layout=LAYOUT):
    path = folder / "layout.toml"
    path.write_text(tomli_w.dumps(layout))
    return path


def save_single(path, tensors):
    path.parent.mkdir(exist_ok=True, parents=True)
    save_file({name: tensor.contiguous() for name, tensor in tensors.items()}, path, {"format": "pt"})
    return path


def save_indexed(folder, tensors, count=3):
    weight_map = {
        name: f"model-{i % count + 1:05}-of-{count:05}.safetensors" for i, name in enumerate(tensors)
    }
    for file in set(weight_map.values()):
        save_single(folder / file, {name: tensors[name] for name in tensors if weight_map[name] == file})
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": weight_map}))
    return folder


class Shard(torch.Tensor):
    """One rank's box of a tensor, as DCP's planners take it."""

    def __new__(cls, local, offset, shape):
        shard = cls._make_wrapper_subclass(cls, shape, dtype=local.dtype)
        shard.local, shard.offset = local, torch.Size(offset)
        return shard

    @classmethod
    def __torch_dispatch__(cls, function, *_, **__):
        raise NotImplementedError(function)

    def __create_write_items__(self, fqn, _):
        data = TensorWriteData(self.__create_chunk_list__()[0], TensorProperties(self.dtype), self.shape)
        return [WriteItem(MetadataIndex(fqn, self.offset), WriteItemType.SHARD, tensor_data=data)]

    def __create_chunk_list__(self):
        return [ChunkStorageMetadata(self.offset, self.local.shape)]

    def __get_tensor_shard__(self, _):
        return self.local


def rank_state(state, rank, ranks):
    """Matrices are cut on their longer axis."""
    result = {}
    for name, value in state.items():
        if not isinstance(value, torch.Tensor) or value.dim() != 2 or not value.numel():
            result[name] = value
            continue
        dim = int(value.shape[1] > value.shape[0])
        chunks = value.chunk(ranks, dim)
        if rank < len(chunks):
            offset = [rank * chunks[0].shape[dim] * (axis == dim) for axis in range(2)]
            result[name] = Shard(chunks[rank].clone(), offset, value.shape)
    return result


def save_ranks(states, make_writer):
    """Stock DCP's planner and writer, with one process in the part of each rank."""
    planners, writers, plans = [], [], []
    for rank, state in enumerate(states):
        planners.append(dcp.DefaultSavePlanner())
        writers.append(make_writer())
        planners[rank].set_up_planner(state, is_coordinator=rank == 0)
        writers[rank].set_up_storage_writer(rank == 0, rank=rank)
        plans.append(writers[rank].prepare_local_plan(planners[rank].create_local_plan()))
    plans, metadata = planners[0].create_global_plan(plans)
    plans = writers[0].prepare_global_plan(plans)
    results = [
        writer.write_data(planner.finish_plan(plan), planner).wait()
        for planner, writer, plan in zip(planners, writers, plans, strict=True)
    ]
    writers[0].finish(metadata, results)


def save_dcp(folder, state, ranks=3):
    states = [rank_state(state, rank, ranks) for rank in range(ranks)]
    save_ranks(states, lambda: dcp.FileSystemWriter(folder, sync_files=False))
    return folder


def save_dcp_shards(folder, state, ranks=3):
    states = [rank_state(state, rank, ranks) for rank in range(ranks)]
    save_ranks(states, lambda: dcp.HuggingFaceStorageWriter(str(folder), save_distributed=True))
    return folder


def save_files(folder, files):
    """Each file as its name says, by the library that writes it. A name that ends in / is a DCP folder."""
    for name, content in files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, bytes):
            path.write_bytes(content)
        elif name.endswith("/"):
            save_dcp(path, content, 1)
        elif name.endswith(".json"):
            path.write_text(json.dumps(content))
        elif name.endswith(".safetensors"):
            save_single(path, content)
        else:
            torch.save(content, path)
    return folder


def torchrun(*arguments):
    launch = [
        "--nproc-per-node=2",
        "--rdzv-backend=c10d",
        "--rdzv-endpoint=127.0.0.1:0",
        "--local-addr=127.0.0.1",
    ]
    loopback = {"GLOO_SOCKET_IFNAME": "lo"} if Path("/sys/class/net/lo").exists() else {}
    return python("-m", "torch.distributed.run", *launch, *arguments, env=loopback, timeout=300)


def load_dcp(folder, state):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        dcp.load(state, checkpoint_id=folder, no_dist=True)
    return state


def flip(path, position):
    data = bytearray(path.read_bytes())
    data[position] ^= 1
    path.write_bytes(data)


def flip_in(folder, tensor):
    """Flip a bit where the folder stores these values, and return the file."""
    needle = to_numpy(tensor).tobytes()
    path = next(path for path in sorted(folder.iterdir()) if needle in path.read_bytes())
    flip(path, path.read_bytes().index(needle))
    return path


def names(folder):
    return sorted(path.name for path in folder.iterdir())


def snapshot(folder):
    return {name: (folder / name).read_bytes() for name in names(folder)}
