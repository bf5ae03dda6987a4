"""One `torch.save` file for each rank, holding FSDP2's DTensors or FSDP1's ShardedTensors."""

import re
import warnings
from collections import Counter
from typing import Any

from shardcheck.checkpoints.files import rank_files
from shardcheck.checkpoints.files.archives import Archive, from_type
from shardcheck.checkpoints.files.pickles import StandIn
from shardcheck.checkpoints.files.rank_files import RANK, RankFile
from shardcheck.checkpoints.files.state_dicts import Leaf, add_rank_values, split
from shardcheck.checkpoints.storage.files import SourceFile
from shardcheck.checkpoints.storage.folders import SourceFolder
from shardcheck.checkpoints.tensors.inventory import Builder, Inventory, Payload
from shardcheck.contract.errors import Refusal
from shardcheck.contract.files import understanding
from shardcheck.systems.fsdp.dtensors import SavedDTensor, read_dtensor
from shardcheck.systems.fsdp.sharded_tensors import SavedShardedTensor, read_sharded_tensor

_RANK_FILE = rf".*{RANK.pattern}.*\.(pt|pth|bin)"
# Trainers keep these beside the model's files, one for each rank too.
_NOT_THE_MODEL = re.compile("optim|extra_state|rng|scheduler|dataloader")
_WORLD_SIZE = re.compile(r"world_size_(\d+)")
_WHOLE_WEIGHTS = r".*\.safetensors|pytorch_model(-\d+-of-\d+)?\.bin"
_WHAT = "a rank's state dict"


def detect(source: SourceFolder) -> bool:
    """Beside whole weights, only a name with a world size is telling enough."""
    names = _model_files(source)
    return any(map(_WORLD_SIZE.search, names)) or (bool(names) and not source.matching(_WHOLE_WEIGHTS))


def read(source: SourceFolder) -> Inventory:
    files = [source.file(name) for name in _model_files(source)]
    _check_one_series(files)
    builder = Builder()
    loaded = [_load(rank, file) for rank, file in rank_files.by_rank(files).items()]
    ranks = [held for held, _ in loaded]
    rank_files.check_alike([(held.file, _facts(held)) for held in ranks])
    _check_complete(ranks)
    for held in ranks:
        with understanding(held.file.path, _WHAT):
            _add(builder, held, is_sharded=bool(_sharded(held)))
    add_rank_values(builder.extras, ((held.rank, held.file, values) for held, values in loaded))
    for name, tensor in ranks[0].saved.items():
        if isinstance(tensor, SavedShardedTensor) and 0 in tensor.shape:
            builder.add(name, Payload(ranks[0].file, 0, tensor.dtype, tensor.shape, (0,) * len(tensor.shape)))
    inventory = builder.finish()
    for name in sorted(ranks[0].saved.keys() - {fragment.fqn for fragment in inventory.fragments}):
        if 0 not in ranks[0].saved[name].shape:
            raise Refusal(f"{source.path}: no rank holds any of {name!r}", "coverage_gap")
    if any(name.rpartition(".")[2] in ("_flat_param", "flat_param") for name in ranks[0].saved):
        cause = "is FSDP1's local state dict, which does not record the parameters in each flat buffer"
        warnings.warn(f"{source.path}: {cause}; each buffer is read as one tensor", stacklevel=1)
    return inventory


def _model_files(source: SourceFolder) -> list[str]:
    names = source.matching(_RANK_FILE)
    models = [name for name in names if not _NOT_THE_MODEL.search(name)]
    return models if source.is_folder else names


def _check_one_series(files: list[SourceFile]) -> None:
    """The names differ only in their ranks."""
    series = [RANK.sub("rank", file.path.name) for file in files]
    usual = Counter(series).most_common(1)[0][0]
    for file, name in zip(files, series, strict=True):
        if name != usual:
            other = files[series.index(usual)].path.name
            cause = f"does not belong with {other}: it is a copy, or from another checkpoint"
            raise Refusal(f"{file.path}: {cause}", "unexpected_file")


def _load(rank: int, file: SourceFile) -> tuple[RankFile, list[Leaf]]:
    """Its `saved` holds the tensors, by name. The other values come beside it."""
    state = Archive(file.whole).load({"torch._tensor._rebuild_from_type_v2": _from_type})
    tensors, values = split(file, state)
    held = RankFile(rank, file, {name: leaf.value for name, leaf in tensors.items()})
    with understanding(file.path, _WHAT):
        for writer in {tensor.writer for tensor in _sharded(held)} - {None, rank}:
            raise rank_files.duplicated(file, rank, writer or 0)
    return held, values


def _from_type(rebuild: Any, kind: StandIn, arguments: Any, state: Any) -> object:
    """What pickle calls for a tensor subclass."""
    if kind.module.startswith("torch.distributed.") and kind.name == "DTensor":
        return read_dtensor(arguments, state)
    if kind.module.startswith("torch.distributed.") and kind.name == "ShardedTensor":
        return read_sharded_tensor(state)
    return from_type(rebuild, kind, arguments, state)


def _sharded(held: RankFile) -> list[SavedDTensor | SavedShardedTensor]:
    return [tensor for tensor in held.saved.values() if not isinstance(tensor, Payload)]


def _facts(held: RankFile) -> dict[str, object]:
    with understanding(held.file.path, _WHAT):
        return {
            repr(name): f"{t.dtype} {list(t.shape)}" if isinstance(t, Payload) else t.describe()
            for name, t in held.saved.items()
        }


def _check_complete(ranks: list[RankFile]) -> None:
    path = ranks[0].file.path
    with understanding(path, _WHAT):
        stated = [tensor.world_size for held in ranks for tensor in _sharded(held)]
    named = [int(size) for size in _WORLD_SIZE.findall(path.name)]
    if not stated and max([len(ranks), *named]) > 1:
        cause = "holds no DTensor or ShardedTensor, so nothing says how the ranks' tensors join"
        raise Refusal(f"{path}: {cause}", "invalid_document")
    if stated:
        rank_files.check_complete({held.rank: held.file for held in ranks}, max(stated + named))


def _add(builder: Builder, held: RankFile, is_sharded: bool) -> None:
    for name, tensor in held.saved.items():
        if isinstance(tensor, Payload):
            # FSDP shards every parameter, so what it leaves plain is a buffer.
            builder.add(name, tensor, rank=held.rank, role="persistent_buffer" if is_sharded else "parameter")
            continue
        for offset, payload in tensor.pieces(f"{held.file.path}: {name!r}"):
            builder.add(name, payload, shape=tensor.shape, offset=offset, rank=held.rank)
