"""Tensors and checkpoints in Paddle's own forms."""

from pathlib import Path
from typing import Any

import numpy as np
import paddle
from paddle.distributed.flex_checkpoint.dcp import save_state_dict as saver
from paddle.distributed.flex_checkpoint.dcp.metadata import LocalTensorIndex, Metadata
from paddle.distributed.flex_checkpoint.dcp.sharded_weight import ShardedWeight

from shardcheck.contract.errors import Unsupported
from shardcheck.kit.source import Source
from shardcheck.layouts.fragments import Part
from shardcheck.tensors.dtypes import NUMPY, Array

# To Paddle, a NumPy array of uint16 is a bfloat16 tensor.
_NO_SUCH_DTYPE = ("uint16", "uint32", "uint64")


def to_paddle(array: Array) -> Any:
    dtype = array.dtype.name
    if dtype in _NO_SUCH_DTYPE:
        raise Unsupported(f"Paddle has no tensors of {dtype}")
    if dtype.startswith("float8"):
        return paddle.to_tensor(array.view(np.int8)).view(dtype)
    return paddle.to_tensor(array.view(np.uint16) if dtype == "bfloat16" else array)


def from_paddle(tensor: Any) -> Array:
    array: Array = tensor.numpy()
    return array.view(NUMPY[str(tensor.dtype).removeprefix("paddle.")])


def sharded_weight(part: Part, array: Array) -> Any:
    flat = slice(*part.flat_range) if part.flat_range else None
    box = part.element_extent, part.global_shape, part.element_offset
    return ShardedWeight(part.logical_tensor_id, to_paddle(array), *box, flat is not None, flat)


def save(source: Source, folder: Path) -> dict[int, Path]:
    """What `save_state_dict` writes when every rank calls it, by its helpers. Returns the ranks' files."""
    files = {rank: folder / f"{rank}_0.distcp" for rank in range(source.world_size)}
    tensors, descriptions, places = zip(
        *(_rank_state(source, rank, files[rank].name) for rank in files), strict=True
    )
    metadata = Metadata(
        saver.merge_state_dict_metadata(list(descriptions)),
        saver.balanced_dedup_key_in_dict(list(places), save_replicas=False),
        {name: (name,) for name in source.tensors},
    )
    paddle.save(metadata, str(folder / "0.metadata"))
    for rank, path in files.items():
        # Its `dedup_tensor` asks the process for its rank.
        kept = [index.tensor_key for index in places[rank] if metadata.storage_metadata[index] == path.name]
        paddle.save({name: tensors[rank][name] for name in kept}, str(path))
    return files


def _rank_state(
    source: Source, rank: int, file: str
) -> tuple[dict[str, Any], dict[str, Any], dict[Any, str]]:
    tensors, descriptions, places = {}, {}, {}
    for fragment in source.of_rank(rank):
        name = fragment.logical_tensor_id
        if not fragment.content.size and 0 not in fragment.global_shape:
            continue
        if name in tensors:
            raise Unsupported("a rank holds several pieces of a tensor, and a state dict has room for one")
        tensors[name], found = saver.extract_tensor_metadata(sharded_weight(fragment, source.array(fragment)))
        descriptions[name] = found
        index = LocalTensorIndex(
            name, found.global_offset, found.is_flattened, found.flattened_range, None, found.local_shape
        )
        places[index] = file
    return tensors, descriptions, places
