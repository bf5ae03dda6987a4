"""Writing a source as a Hugging Face folder."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path

from shardcheck.contract.errors import Unsupported
from shardcheck.kit.source import Source
from shardcheck.layouts.grouping import grouped
from shardcheck.tensors import tensorfile
from shardcheck.tensors.boxes import Box
from shardcheck.tensors.dtypes import Array

INDEX_FILE = "model.safetensors.index.json"


def write_hf(source: Source, folder: Path) -> None:
    """One file for each rank that is the first to hold some tensor, and an index if there are several."""
    if any(f.flat_range or f.box != Box.whole(f.global_shape) for f in source.fragments):
        raise Unsupported("a Hugging Face folder holds whole tensors, and the source is sharded")
    firsts = [copies[0] for copies in grouped(source.fragments, lambda f: f.logical_tensor_id)]
    shards = grouped(firsts, lambda fragment: fragment.rank)
    files = hf_files(
        [{fragment.logical_tensor_id: source.array(fragment) for fragment in held} for held in shards]
    )
    if len(shards) == 1 and any(damage.kind == "stray" for damage in source.damage):
        raise Unsupported("the library's format has no list of files")
    folder.mkdir(parents=True, exist_ok=True)
    for name, data in files.items():
        (folder / name).write_bytes(data)
    source.spoil({held[0].rank: folder / name for held, name in zip(shards, files, strict=False)})


def hf_files(shards: Sequence[Mapping[str, Array]]) -> dict[str, bytes]:
    """A file for each shard, in order, and then an index if there are several."""
    names = [f"model-{number:05}-of-{len(shards):05}.safetensors" for number in range(1, len(shards) + 1)]
    named = dict(zip(names if len(shards) != 1 else ["model.safetensors"], shards, strict=True))
    files = {name: tensorfile.encode(tensors, {"format": "pt"}) for name, tensors in named.items()}
    if len(shards) > 1:
        index = {
            "metadata": {"total_size": sum(array.nbytes for tensors in shards for array in tensors.values())},
            "weight_map": {key: name for name, tensors in named.items() for key in tensors},
        }
        files[INDEX_FILE] = json.dumps(index, indent=2).encode()
    return files
