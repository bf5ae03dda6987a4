"""Megatron's tree of rank folders, as each rank's own tensors and values: `mp_rank_00/model.NAME`."""

import itertools
import math
import re
import warnings
from typing import Any

from shardcheck.checkpoints.files import iterations, rank_files
from shardcheck.checkpoints.files.archives import Archive
from shardcheck.checkpoints.files.state_dicts import add_state
from shardcheck.checkpoints.files.values import load_entry, plain
from shardcheck.checkpoints.storage.files import SourceFile
from shardcheck.checkpoints.storage.folders import SourceFolder
from shardcheck.checkpoints.tensors.inventory import Builder, Extras, Inventory
from shardcheck.contract import limits
from shardcheck.contract.errors import Refusal
from shardcheck.contract.files import sizes, understanding

# The tensor rank, then the pipeline and expert ranks where there are several.
RANK_FOLDER = r"mp_rank_[0-9]{2,7}(_[0-9]{3,7}){0,2}"
# The second is from before the distributed optimizer had a file of its own.
_MODEL_FILES = ("model_optim_rng.pt", "model_rng.pt")
_SIZES = tuple(f"{kind}_model_parallel_size" for kind in ("tensor", "pipeline", "expert"))
_EXPERT_TENSOR_SIZE = "expert_tensor_parallel_size"
_WHAT = "a Megatron rank's file"


def detect(source: SourceFolder) -> bool:
    return source.is_folder and bool(source.matching(RANK_FOLDER) or iterations.is_tracked(source))


def read(source: SourceFolder) -> Inventory:
    if not source.matching(RANK_FOLDER):
        iterations.follow_tracker(source)
    builder, facts = Builder(), []
    folders = source.matching(RANK_FOLDER) or ["mp_rank_00"]
    for rank, folder in enumerate(folders):
        model, *others = _files(source, folder)
        state = Archive(model.whole).load()
        with understanding(model.path, _WHAT):
            args = plain(state.get("args")) or {}
            stated = {key: args.get(key) for key in (*_SIZES, _EXPERT_TENSOR_SIZE)}
            facts.append((model, {"the iteration": plain(state.get("iteration")), **stated}))
        add_state(builder, model, state, f"{folder}/", rank)
        for file in others:
            stem = file.path.name.removesuffix(".pt")
            add_state(builder, file, {stem: Archive(file.whole).load()}, f"{folder}/", rank)
    rank_files.check_alike(facts)
    with understanding(facts[0][0].path, _WHAT):
        _check_complete(source, folders, facts[0][1])
    return builder.finish()


def args_of(extras: Extras) -> dict[str, Any]:
    """The training arguments that the first rank saved, as plain data. Empty if it saved none."""
    names = sorted(name for name in extras.entries if re.fullmatch(f"{RANK_FOLDER}/args", name))
    args = plain(load_entry(extras.entries[names[0]])) if names else None
    return args if isinstance(args, dict) else {}


def _files(source: SourceFolder, folder: str) -> list[SourceFile]:
    """The model's comes first."""
    inner = SourceFolder(source.root / folder)
    model = next((name for name in _MODEL_FILES if name in inner.names), _MODEL_FILES[0])
    others = [name for name in inner.names if name != model and not name.startswith(".")]
    files = {f"{folder}/{name}": SourceFile(source.root / folder / name) for name in (model, *others)}
    for file in files.values():
        if not file.path.name.endswith(".pt"):
            raise Refusal(f"{file.path}: is not a file that Megatron saves for a rank", "unexpected_file")
    source.files |= files
    return list(files.values())


def _check_complete(source: SourceFolder, folders: list[str], stated: dict[str, Any]) -> None:
    places = [tuple(map(int, folder.split("_")[2:])) for folder in folders]
    if stated[_SIZES[0]] is None:
        cause = "has no args that give its parallel sizes, so a missing last rank cannot be seen"
        warnings.warn(f"{source.root}: {cause}", stacklevel=1)
        counts = tuple(max(axis) + 1 for axis in zip(*places, strict=False))
        _check_size(source, math.prod(counts))
        needed = set(itertools.product(*map(range, counts)))
    else:
        tp, pp, ep = sizes(stated[key] or 1 for key in _SIZES)
        etp = stated[_EXPERT_TENSOR_SIZE] or tp
        _check_size(source, max(tp, etp * ep) * pp)
        counts = (tp, *[pp] * (pp > 1), *[ep] * (ep > 1))
        # A stage's first ranks save: as many as hold one copy of its dense layers and one of its experts.
        needed = {
            (rank % tp, *[stage] * (pp > 1), *[rank // etp % ep] * (ep > 1))
            for stage in range(pp)
            for rank in range(max(tp, etp * ep))
        }
    for folder, place in zip(folders, places, strict=True):
        if len(place) != len(counts) or any(map(int.__ge__, place, counts)):
            cause = f"is from another checkpoint: this one's parallel sizes are {list(counts)}"
            raise Refusal(f"{source.root / folder}: {cause}", "unexpected_file")
    if missing := sorted(needed - set(places)):
        name = f"mp_rank_{missing[0][0]:02}" + "".join(f"_{index:03}" for index in missing[0][1:])
        more = f", and so are {len(missing) - 1} more" if missing[1:] else ""
        cause = f"is missing{more}: the checkpoint's parallel sizes are {list(counts)}"
        raise Refusal(f"{source.root / name}: {cause}", "missing_file")


def _check_size(source: SourceFolder, ranks: int) -> None:
    if ranks > limits.MAX_WORLD_SIZE:
        raise Refusal(f"{source.root}: {ranks} ranks; the limit is {limits.MAX_WORLD_SIZE}", "limit_exceeded")
