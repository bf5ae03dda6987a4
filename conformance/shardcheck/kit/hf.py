"""Writing a source as a Hugging Face folder."""

import json
from pathlib import Path

from shardcheck.contract import tensorfile
from shardcheck.contract.boxes import Box
from shardcheck.contract.errors import Unsupported
from shardcheck.contract.grouping import grouped
from shardcheck.kit.source import Source

INDEX_FILE = "model.safetensors.index.json"


def write_hf(source: Source, folder: Path) -> None:
    """One file for each rank that is the first to hold some tensor, and an index if there are several."""
    if any(f.flat_range or f.box != Box.whole(f.global_shape) for f in source.fragments):
        raise Unsupported("a Hugging Face folder holds whole tensors, and the source is sharded")
    firsts = [copies[0] for copies in grouped(source.fragments, lambda f: f.logical_tensor_id)]
    shards = grouped(firsts, lambda fragment: fragment.rank)
    folder.mkdir(parents=True, exist_ok=True)
    files, weight_map, total_size = {}, dict[str, str](), 0
    for number, held in enumerate(shards, 1):
        name = (
            f"model-{number:05}-of-{len(shards):05}.safetensors" if len(shards) > 1 else "model.safetensors"
        )
        tensors = {fragment.logical_tensor_id: source.array(fragment) for fragment in held}
        files[held[0].rank] = folder / name
        (folder / name).write_bytes(tensorfile.encode(tensors, {"format": "pt"}))
        weight_map |= dict.fromkeys(tensors, name)
        total_size += sum(array.nbytes for array in tensors.values())
    if len(shards) > 1:
        index = {"metadata": {"total_size": total_size}, "weight_map": weight_map}
        (folder / INDEX_FILE).write_text(json.dumps(index, indent=2), encoding="utf-8")
    elif any(damage.kind == "stray" for damage in source.damage):
        raise Unsupported("the library's format has no list of files")
    source.spoil(files)
