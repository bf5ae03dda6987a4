"""A real GPTModel on two tensor ranks, saved as Megatron-LM's training loop does, which no wheel has."""

import argparse
import random
import sys
from pathlib import Path

import numpy as np
import torch
import torch.distributed as dist
from megatron.core import parallel_state
from megatron.core.models.gpt import GPTModel
from megatron.core.models.gpt.gpt_layer_specs import get_gpt_layer_local_spec
from megatron.core.transformer import TransformerConfig

if __name__ == "__main__":
    dist.init_process_group("gloo")
    torch.cuda.current_device = lambda: "cpu"
    parallel_state.initialize_model_parallel(2)
    sizes = {"num_layers": 1, "hidden_size": 8, "num_attention_heads": 2, "tensor_model_parallel_size": 2}
    config = TransformerConfig(**sizes, use_cpu_initialization=True)
    state = {
        "args": argparse.Namespace(**vars(config)),
        "iteration": 3,
        "model": GPTModel(config, get_gpt_layer_local_spec(), 16, 4).state_dict_for_save_checkpoint(),
        "rng_state": [{"random_rng_state": random.getstate(), "np_rng_state": np.random.get_state()}],
    }
    folder = Path(sys.argv[1], "iter_0000003", f"mp_rank_{dist.get_rank():02}")
    folder.mkdir(parents=True)
    torch.save(state, folder / "model_optim_rng.pt")
    dist.destroy_process_group()
