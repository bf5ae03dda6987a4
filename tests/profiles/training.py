"""Giving a profile's cases to a real training library, on gloo ranks."""

import importlib
import os
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

import torch
import torch.distributed as dist
import torch.multiprocessing

from shardcheck.commands.digest import digest
from shardcheck.corpus.case import load_case
from shardcheck.corpus.discovery import find_cases
from shardcheck.corpus.sources import stored_tensors
from shardcheck.opening.formats import open_checkpoint
from shardcheck.tensors.arrays import to_torch
from shardcheck.tensors.digests import describe
from shardcheck.tensors.dtypes import FLOATS
from tests.helpers import CHECKOUT, python


def valid_cases(*profiles):
    return [
        case for profile in profiles for case in find_cases(CHECKOUT / "cases" / profile) if not case.codes
    ]


def described(case, widen=False):
    """What `digest` should say of the case's checkpoint. `widen` casts floats to float32."""
    tensors = stored_tensors(case).items()
    return {n: describe(t.astype("float32") if widen and t.dtype.name in FLOATS else t) for n, t in tensors}


def digests(path):
    return digest(open_checkpoint(path))["tensors"]


def model_of(case):
    """A module whose state dict is the case's checkpoint, whole."""
    fragments = {fragment["logical_tensor_id"]: fragment for fragment in case.request["fragments"]}
    tensors = stored_tensors(case)
    model, parameters = torch.nn.Module(), {}
    for name in case.request["source_layout"]["placements"]:
        *path, leaf = name.split(".")
        module = model
        for part in path:
            if not hasattr(module, part):
                module.add_module(part, torch.nn.Module())
            module = getattr(module, part)
        if fragments[name]["role"] == "persistent_buffer":
            module.register_buffer(leaf, to_torch(tensors[name]))
        else:
            parameter = torch.nn.Parameter(to_torch(tensors[name]))
            module.register_parameter(
                leaf, parameters.setdefault(fragments[name]["tie_group_id"] or name, parameter)
            )
    return model


def save_on_ranks(module, cases, out):
    """Have the `save(case, folder)` of a module that calls `main` write each case to `out / case.id`."""
    done = python("-m", module, out, *(case.folder for case in cases), cwd=CHECKOUT)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    return out


def main(save):
    importlib.import_module("torch._dynamo")  # Or each rank would, on its first step.
    by_size = defaultdict(list)
    for case in (load_case(Path(folder)) for folder in sys.argv[2:]):
        by_size[case.request["source_layout"]["world_size"]].append(case)
    for size, cases in by_size.items():
        with tempfile.TemporaryDirectory() as scratch:
            # Forked ranks share this process's imports, which take longer than the work.
            arguments = (size, Path(scratch, "store"), save, cases, Path(sys.argv[1]))
            torch.multiprocessing.start_processes(_rank, arguments, size, start_method="fork")


def join_gloo(rank, size, store):
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE=str(size))
    os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
    torch.set_num_threads(1)
    dist.init_process_group("gloo", init_method=f"file://{store}", rank=rank, world_size=size)


def _rank(rank, size, store, save, cases, out):
    join_gloo(rank, size, store)
    for case in cases:
        (out / case.id).mkdir(parents=True, exist_ok=True)
        save(case, out / case.id)
    dist.barrier()
    dist.destroy_process_group()
