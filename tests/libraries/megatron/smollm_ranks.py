"""Real megatron-core takes a Llama at TP 3 and PP 2, saves it and runs it. Usage: smollm_ranks.py MODEL OUT

The weights are put in by hand, so that nothing here rests on shardcheck's description of the form.
"""

import argparse
import json
import multiprocessing
import sys
from pathlib import Path

import torch
import torch.distributed as dist
from megatron.core import dist_checkpointing, parallel_state
from megatron.core.dist_checkpointing.strategies import filesystem_async
from safetensors import safe_open

from shardcheck.forms.form import Form
from shardcheck.impls.forking import on_ranks
from shardcheck.impls.megatron_on_cpu import model_parallel, stand_ins
from shardcheck.models.catalogue import describe
from tests.libraries.megatron.forward_ranks import logits_of
from tests.libraries.megatron.real_models import args_of, built, sharded

TP, PP = 3, 2
# The vocabulary is then padded, with whatever Megatron initialised.
SETTINGS = Form.parse(f"megatron:tp={TP},pp={PP},spec=local,vocab_multiple=100").settings


def load(model, weights):
    rank = parallel_state.get_tensor_model_parallel_rank()

    def share(name, axis=0):
        return weights.get_tensor(f"model.{name}.weight").chunk(TP, axis)[rank]

    def whole(name):
        return weights.get_tensor(f"model.{name}.weight")

    table = model.shared_embedding_or_output_weight()
    rows = whole("embed_tokens")[rank * len(table) :][: len(table)]
    table[: len(rows)] = rows
    if model.post_process:
        model.decoder.final_layernorm.weight.copy_(whole("norm"))
    for layer in model.decoder.layers:
        name, attention = f"layers.{layer.layer_number - 1}", layer.self_attention
        layer.input_layernorm.weight.copy_(whole(f"{name}.input_layernorm"))
        layer.pre_mlp_layernorm.weight.copy_(whole(f"{name}.post_attention_layernorm"))
        # Each rank has one KV head.
        attention.linear_qkv.weight.copy_(torch.cat([share(f"{name}.self_attn.{x}_proj") for x in "qkv"]))
        attention.linear_proj.weight.copy_(share(f"{name}.self_attn.o_proj", 1))
        layer.mlp.linear_fc1.weight.copy_(torch.cat([share(f"{name}.mlp.{x}_proj") for x in ("gate", "up")]))
        layer.mlp.linear_fc2.weight.copy_(share(f"{name}.mlp.down_proj", 1))


@torch.no_grad()
def save_and_run(original, out, queues):
    # Megatron would spawn a process on each rank for this queue, and each would import everything again.
    filesystem_async._results_queue = queues[dist.get_rank()]
    config = json.loads((original / "config.json").read_text()) | {"dtype": "bfloat16"}
    args = args_of(describe(config), SETTINGS)
    with stand_ins(), model_parallel(SETTINGS), safe_open(original / "model.safetensors", "pt") as weights:
        (model,) = built(args, config)
        load(model, weights)
        dist_checkpointing.save(sharded([model]), str(out / "dist"))
        stage, rank = divmod(dist.get_rank(), TP)
        (folder := out / f"ranks/mp_rank_{rank:02}_{stage:03}").mkdir(parents=True)
        state = {"args": argparse.Namespace(**args), "model": model.state_dict_for_save_checkpoint()}
        torch.save(state, folder / "model_optim_rng.pt")
        (wide,) = built(args | {"params_dtype": torch.float32, "bf16": False}, config)
        load(wide, weights)
        logits = logits_of([wide], config["hidden_size"])
        if dist.get_rank() == TP * PP - 1:
            torch.save(logits, out / "logits.pt")


if __name__ == "__main__":
    original, out = map(Path, sys.argv[1:])
    (out / "dist").mkdir()
    with multiprocessing.get_context("fork").Manager() as manager:
        queues = [manager.Queue() for _ in range(TP * PP)]
        on_ranks(TP * PP, lambda: save_and_run(original, out, queues))
