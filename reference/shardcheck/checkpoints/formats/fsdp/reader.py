"""One `torch.save` file for each rank, holding DTensors: what FSDP2 gives, and verl saves."""

import re
from collections import Counter

from shardcheck.checkpoints.formats.fsdp import dtensors
from shardcheck.checkpoints.formats.fsdp.dtensors import SavedDTensor
from shardcheck.checkpoints.formats.shared import rank_files
from shardcheck.checkpoints.formats.shared.archives import Archive
from shardcheck.checkpoints.formats.shared.rank_files import RANK, RankFile
from shardcheck.checkpoints.formats.torch_save import leaves
from shardcheck.checkpoints.storage.files import SourceFile
from shardcheck.checkpoints.storage.folders import SourceFolder
from shardcheck.checkpoints.tensors.inventory import Builder, Inventory, Payload
from shardcheck.contract.errors import Refusal
from shardcheck.contract.files import understanding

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
    ranks = [_load(rank, file, builder) for rank, file in rank_files.by_rank(files).items()]
    rank_files.check_alike([(held.file, _facts(held)) for held in ranks])
    _check_complete(ranks)
    for held in ranks:
        with understanding(held.file.path, _WHAT):
            _add(builder, held, is_sharded=bool(_dtensors(held)))
    return builder.finish()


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


def _load(rank: int, file: SourceFile, builder: Builder) -> RankFile:
    """Its `saved` holds the tensors, by name."""
    tensors: dict[str, Payload | SavedDTensor] = {}
    with understanding(file.path, _WHAT):
        state = Archive(file.whole).load(dtensors.ALLOWED)
        if not isinstance(state, dict):
            raise ValueError("it holds no dict")
        for path, value in leaves(state):
            name = ".".join(map(str, path))
            if name in tensors:
                raise ValueError(f"two entries are named {name!r} once nested keys are joined with dots")
            if isinstance(value, Payload | SavedDTensor):
                tensors[name] = value
            elif rank == 0:
                builder.extras.left_behind.append(f"the entry {name!r}, which is not a tensor")
        held = RankFile(rank, file, tensors)
        for writer in {tensor.writer for tensor in _dtensors(held)} - {None, rank}:
            raise rank_files.duplicated(file, rank, writer or 0)
    return held


def _dtensors(held: RankFile) -> list[SavedDTensor]:
    return [tensor for tensor in held.saved.values() if isinstance(tensor, SavedDTensor)]


def _facts(held: RankFile) -> dict[str, object]:
    with understanding(held.file.path, _WHAT):
        return {
            repr(name): t.describe() if isinstance(t, SavedDTensor) else f"{t.dtype} {list(t.shape)}"
            for name, t in held.saved.items()
        }


def _check_complete(ranks: list[RankFile]) -> None:
    path = ranks[0].file.path
    with understanding(path, _WHAT):
        stated = [tensor.world_size for held in ranks for tensor in _dtensors(held)]
    named = [int(size) for size in _WORLD_SIZE.findall(path.name)]
    if not stated and max([len(ranks), *named]) > 1:
        raise Refusal(
            f"{path}: holds no DTensor, so nothing says how the ranks' tensors join", "invalid_document"
        )
    if stated:
        rank_files.check_complete({held.rank: held.file for held in ranks}, max(stated + named))


def _add(builder: Builder, held: RankFile, is_sharded: bool) -> None:
    for name, tensor in held.saved.items():
        where = f"{held.file.path}: {name!r}"
        if isinstance(tensor, Payload):
            # FSDP shards every parameter, so what it leaves plain is a buffer.
            builder.add(name, tensor, rank=held.rank, role="persistent_buffer" if is_sharded else "parameter")
            continue
        if dtensors.is_partial(tensor):
            raise Refusal(f"{where} is a Partial DTensor, whose ranks were never reduced", "invalid_document")
        box, local = tensor.box(where), tensor.local
        if local.shape == box.extent:
            builder.add(name, local, shape=tensor.shape, offset=box.offset, rank=held.rank)
        # Some versions give an empty shard the shape [0], whatever its tensor's.
        elif box.size or local.nbytes:
            cause = f"is stored with shape {list(local.shape)}, but this rank's shard is {list(box.extent)}"
            raise Refusal(f"{where} {cause}", "shape_mismatch")
