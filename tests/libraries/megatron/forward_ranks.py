"""Real megatron-core loads each checkpoint on gloo ranks and runs it. Usage: forward_ranks.py FOLDER

FOLDER has a folder for each check, with a staged case in `input`. The ranks are forked, to import once.
"""

import json
import os
import sys
from pathlib import Path

import torch
import torch.distributed as dist
from megatron.core import dist_checkpointing, parallel_state
from megatron.core.transformer.moe import moe_utils

from shardcheck.forms.conversion import conversion_of
from shardcheck.impls.megatron_on_cpu import by_chunk, model_parallel, stand_ins
from tests.libraries.megatron.real_models import RANKS, TOKENS, args_of, built, sharded


def logits_of(chunks, hidden_size):
    """Chunks run in the order that Megatron's interleaved schedule gives one microbatch."""
    after, before = (
        parallel_state.get_pipeline_model_parallel_next_rank(),
        parallel_state.get_pipeline_model_parallel_prev_rank(),
    )
    length = TOKENS.shape[1]
    mask = torch.ones(1, 1, length, length, dtype=torch.bool).triu(1)
    for chunk in chunks:
        if not chunk.pre_process:
            dist.recv(hidden := torch.empty(length, 1, hidden_size), before)
            chunk.set_input_tensor(hidden)
        output = chunk(TOKENS, torch.arange(length)[None], mask)
        if chunk.post_process:
            return output
        dist.send(output.contiguous(), after)
    return None


@torch.no_grad()
def check(folder):
    target = conversion_of(json.loads((folder / "input/request.json").read_text())).target
    settings = target.form.settings
    with model_parallel(settings):
        chunks = built(args_of(target.model, settings), target.model.config)
        loaded = dist_checkpointing.load(sharded(chunks), str(folder / "input/checkpoint"))
        for number, chunk in enumerate(chunks):
            chunk.load_state_dict(loaded[f"model{number}"])
        result = {"held": by_chunk(chunks)}
        if settings["spec"] == "local":
            result["logits"] = logits_of(chunks, target.model.config["hidden_size"])
        torch.save(result, folder / f"rank{dist.get_rank()}.pt")
        if (folder / "saved").is_dir():
            dist_checkpointing.save(sharded(chunks), str(folder / "saved"))


def run(rank, root):
    dist.init_process_group("gloo", init_method=f"file://{root / 'store'}", rank=rank, world_size=RANKS)
    with stand_ins():
        for request in sorted(root.glob("*/input/request.json")):
            check(request.parent.parent)


if __name__ == "__main__":
    os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
    torch.set_num_threads(1)
    moe_utils.te_general_gemm = None
    torch.multiprocessing.start_processes(run, (Path(sys.argv[1]),), RANKS, start_method="fork")
