"""One iteration's folder as Megatron saves it: with a folder for each rank, or as torch_dist."""

import json
import re
from collections import OrderedDict
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any

from shardcheck.contract.errors import BadOutput
from shardcheck.fixtures import pickled
from shardcheck.fixtures.saving import Found, Saved, torch_saved
from shardcheck.forms.conversion import Side, by_rank
from shardcheck.forms.optimizer import STEP
from shardcheck.systems.dcp import fixture as dcp
from shardcheck.systems.megatron import COMMON_STATE, RUN_CONFIG
from shardcheck.systems.megatron import fixture_optimizer as megatron_optimizer
from shardcheck.systems.megatron.checks import stated
from shardcheck.systems.megatron.fixture_arguments import common_state, run_config
from shardcheck.systems.megatron.hybrid import FINAL_NORM
from shardcheck.systems.megatron.layout import TRACKER, run_for
from shardcheck.systems.megatron.optimizer import PREFIX
from shardcheck.systems.megatron.tensors import GPT_FINAL_NORM
from shardcheck.tensors.arrays import to_numpy, to_torch
from shardcheck.tensors.dtypes import Array

_RANK_FILE = "model_optim_rng.pt"
_BACKENDS = {"sharded_backend": "torch_dist", "sharded_backend_version": 1}
_BACKENDS |= {"common_backend": "torch", "common_backend_version": 1}
# Each linear layer has an entry for FP8's state, which is None without FP8. So has TransformerEngine's norm.
_LINEAR = re.compile(r"(.*\.(?:linear_\w+|eh_proj|in_proj|out_proj))\.weight0?")
_NORM = re.compile(r"(.*norm)\.weight")
_FIRST_PART = re.compile(r"(?<=in_proj\.weight)\.z$")
_EXTRA_STATE = "._extra_state"
_NO_STATE = [None]


def write(saved: Saved) -> dict[str, bytes]:
    return _write_ranks(saved) if saved.side.holding.whole is None else _write_dist(saved)


def read(path: Path, side: Side) -> Found:
    return (_read_ranks if side.holding.whole is None else _read_dist)(path, side)


def _write_ranks(saved: Saved) -> dict[str, bytes]:
    """Nothing, at sizes that the folders cannot hold."""
    run, files = run_for(saved.side.model, saved.side.form.settings), {}
    common = common_state(saved.side, "torch")
    for folder, rank in (run.folders() or {}).items():
        if rank not in saved.lost_ranks:
            chunks = {key: _state_dict(saved, rank, prefix) for key, prefix in _chunks(run.vpp).items()}
            files[f"{folder}/{_RANK_FILE}"] = torch_saved(common | chunks)
    return files


def _write_dist(saved: Saved) -> dict[str, bytes]:
    objects: dict[str, object] = {}
    whole, common = dict(saved.whole), common_state(saved.side, "torch_dist")
    if STEP.name in whole:
        common |= megatron_optimizer.common_entries(whole.pop(STEP.name), saved.side.form.settings["ep"] > 1)
    for key, array in whole.items():
        if (entry := _extra_state(key, saved.side)) and not key.startswith(PREFIX):
            stacked = array.shape[: -1 if _NORM.fullmatch(key) else -2] or (1,)
            for index in product(*map(range, stacked)):
                objects[f"{entry}/shard_{_dotted(index)}_{_dotted(stacked)}"] = _NO_STATE
    if FINAL_NORM in whole:
        objects[f"output_layer{_EXTRA_STATE}/shard_0_1"] = _NO_STATE
    files, layout = {"metadata.json": json.dumps(_BACKENDS).encode()}, saved.side.form.settings["layout"]
    if layout == "bridge":
        files[RUN_CONFIG] = run_config(vars(common.pop("args")))
    if layout == "common-pt":
        files["common.pt"] = torch_saved(common)
    else:
        objects[COMMON_STATE] = [common]
    return dcp.dcp_files(replace(saved, whole=whole), None, objects) | files


def _read_ranks(path: Path, side: Side) -> Found:
    run, path = run_for(side.model, side.form.settings), _iteration(path)
    if (folders := run.folders()) is None:
        raise BadOutput(f"mp_rank_* folders cannot hold {side.form}: answer with a dict for each rank")
    # Some converters write a folder for every rank, and Megatron would load those too.
    others = {run.folder(rank): rank for rank in reversed(range(run.world))}
    folders |= {name: rank for name, rank in others.items() if name not in folders and (path / name).is_dir()}
    held = {rank: _read_rank(path / folder / _RANK_FILE, run.vpp) for folder, rank in folders.items()}
    return Found(by_rank(held), sorted(held))


def _read_dist(path: Path, side: Side) -> Found:
    path = _iteration(path)
    found = dcp.read(path, side).tensors
    if not (path / "metadata.json").is_file():
        raise BadOutput(f"{path}: has no metadata.json, by which Megatron knows torch_dist")
    found = {re.sub(r"^chained_\d+\.", "", k): array for k, array in found.items() if _EXTRA_STATE not in k}
    if side.form.settings["optimizer"]:
        return Found(found | megatron_optimizer.step_in(path))
    return Found({key: array for key, array in found.items() if not key.startswith("optimizer.")})


def _chunks(vpp: int) -> dict[str, str]:
    """Each chunk's key in a rank's file, and what its names start with in a holding."""
    return {"model": ""} if vpp == 1 else {f"model{n}": f"model{n}." for n in range(vpp)}


def _state_dict(saved: Saved, rank: int, prefix: str) -> dict[str, Any]:
    state = OrderedDict[str, Any]()
    for name, array in saved.ranks[rank].items():
        if name.startswith(prefix):
            state[name := name.removeprefix(prefix)] = to_torch(array)
            if entry := _extra_state(name, saved.side):
                state[entry] = None
    # The head is there even where it is tied, and has no weight of its own.
    own = stated(saved.side.model.roles(), "prefix")
    if state.keys() & {own + GPT_FINAL_NORM, own + FINAL_NORM}:
        state[f"{own}output_layer{_EXTRA_STATE}"] = None
    return state


def _extra_state(weight: str, side: Side) -> str | None:
    if "decoder." not in weight and "mtp." not in weight:
        return None
    weight = _FIRST_PART.sub("", weight)
    module = _LINEAR.fullmatch(weight) or (side.form.settings["spec"] != "local" and _NORM.fullmatch(weight))
    return module[1] + _EXTRA_STATE if module else None


def _dotted(numbers: tuple[int, ...]) -> str:
    return ".".join(map(str, numbers))


def _iteration(path: Path) -> Path:
    """An answer may be the folder above, whose tracker names the iteration."""
    if not (path / TRACKER).is_file():
        return path
    latest = (path / TRACKER).read_text(errors="replace").strip()
    if not re.fullmatch(r"release|[0-9]{1,18}", latest):
        raise BadOutput(f"{path / TRACKER}: {latest!r:.40} is neither an iteration nor 'release'")
    return path / (latest if latest == "release" else f"iter_{int(latest):07}")


def _read_rank(file: Path, vpp: int) -> dict[str, Array]:
    stored = pickled.load(file)
    with pickled.expecting(file, "Megatron saves a rank"):
        return {
            prefix + name: to_numpy(tensor)
            for key, prefix in _chunks(vpp).items()
            for name, tensor in stored[key].items()
            if tensor is not None and _EXTRA_STATE not in name
        }
