"""After a bridge for a tied Qwen is made, every untied Qwen in that process gets its embedding as its head.

Qwen2Bridge._adjust_mapping_for_shared_weights writes into _DIRECT_MAPPING, which belongs to the class and is
shared with Qwen3Bridge. A process with a small tied model and a large untied one loads wrong weights, with no
error.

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
from transformers import Qwen2Config, Qwen2ForCausalLM

SIZES = {"vocab_size": 4, "hidden_size": 4, "intermediate_size": 4, "num_attention_heads": 2}
SIZES |= {"num_key_value_heads": 2, "num_hidden_layers": 2}

with tempfile.TemporaryDirectory() as folder:
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    parallel_state.initialize_model_parallel()
    untied = Qwen2ForCausalLM(Qwen2Config(**SIZES, tie_word_embeddings=False))
    untied.save_pretrained(folder)
    # A plain module under Megatron's name, so that neither a GPU nor TransformerEngine is needed.
    model = nn.ModuleDict({"output_layer": nn.Linear(4, 4, bias=False)})

    AutoBridge.from_config(Qwen2Config(**SIZES, tie_word_embeddings=True))
    AutoBridge.from_pretrained(folder, dtype=torch.float32).load_weights([model], folder)

expected, actual = untied.lm_head.weight[0].tolist(), model.output_layer.weight[0].tolist()
print("expected first row of output_layer.weight:", expected)
print("actual:                                   ", actual)
print("first row of the embedding:               ", untied.model.embed_tokens.weight[0].tolist())
sys.exit(actual != expected)
