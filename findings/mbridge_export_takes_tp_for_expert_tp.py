"""Without expert parallelism, export_weights takes TP for expert TP, and can export half of each expert.

Experts are gathered over the expert TP group only if EP is above 1. At EP 1 they take the path of dense
weights. So at TP 1 and expert TP 2, each rank exports its own shard as the whole expert, with no error. At
TP 2 and expert TP 1 it gathers two whole copies, and raises AssertionError.

`get_model` does not run on a CPU, since it needs TransformerEngine. So the bridge is given plain modules
that hold the weights under Megatron's names.

Seen in mbridge 0.15.1. Exits 1 while the fault is there.
"""

import sys
import tempfile

import torch
import torch.distributed as dist
from mbridge import AutoBridge
from megatron.core import parallel_state
from torch import nn
from transformers import Qwen3MoeConfig

EP, ETP, HIDDEN, FFN = 1, 2, 8, 4


def run(rank: int, store: str) -> None:
    dist.init_process_group("gloo", init_method=f"file://{store}", rank=rank, world_size=EP * ETP)
    parallel_state.initialize_model_parallel(expert_model_parallel_size=EP, expert_tensor_parallel_size=ETP)
    sizes = {"hidden_size": HIDDEN, "num_attention_heads": 2, "num_key_value_heads": 2}
    config = Qwen3MoeConfig(**sizes, moe_intermediate_size=FFN, num_experts=4, num_experts_per_tok=2)
    # One matrix of each rank's first expert, in plain modules: no GPU or TransformerEngine is needed.
    shard = nn.Parameter(torch.ones(HIDDEN, FFN // ETP))
    shard.tensor_model_parallel, shard.partition_dim = True, 1
    experts = nn.ModuleDict({"linear_fc2": nn.ParameterDict({"weight0": shard})})
    layer = nn.ModuleDict({"mlp": nn.ModuleDict({"experts": experts})})
    layer.layer_number = 1
    model = nn.ModuleDict({"decoder": nn.ModuleDict({"layers": nn.ModuleList([layer])})})

    expected = [(HIDDEN, FFN)] * EP
    try:
        actual = [tuple(weight.shape) for _, weight in AutoBridge.from_config(config).export_weights([model])]
    except AssertionError as error:
        actual = repr(error)
    if rank == 0:
        print("expected shapes of down_proj:", expected)
        print("actual:                      ", actual, flush=True)
    dist.barrier()
    sys.exit(actual != expected)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        context = torch.multiprocessing.get_context("fork")
        ranks = [context.Process(target=run, args=(rank, f"{folder}/store")) for rank in range(EP * ETP)]
        for process in ranks:
            process.start()
        for process in ranks:
            process.join()
    sys.exit(ranks[0].exitcode)
