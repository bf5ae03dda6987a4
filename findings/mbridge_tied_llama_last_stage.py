"""load_weights cannot load a Llama with a tied head, such as Llama 3.2 1B, on more than one pipeline stage.

Megatron's last stage then has a copy of the embedding, as output_layer.weight. LLaMABridge looks for
lm_head.weight, which a tied checkpoint does not have. Qwen2Bridge maps that name to the embedding.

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
from transformers import LlamaConfig, LlamaForCausalLM

SIZES = {"vocab_size": 4, "hidden_size": 4, "intermediate_size": 4, "num_attention_heads": 2}
SIZES |= {"num_key_value_heads": 2, "num_hidden_layers": 2}

with tempfile.TemporaryDirectory() as folder:
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    parallel_state.initialize_model_parallel()
    original = LlamaForCausalLM(LlamaConfig(**SIZES, tie_word_embeddings=True))
    original.save_pretrained(folder)
    # A plain module under Megatron's name, so that neither a GPU nor TransformerEngine is needed.
    last_stage = nn.ModuleDict({"output_layer": nn.Linear(4, 4, bias=False)})

    expected = original.model.embed_tokens.weight[0].tolist()
    try:
        AutoBridge.from_pretrained(folder, dtype=torch.float32).load_weights([last_stage], folder)
        actual = last_stage.output_layer.weight[0].tolist()
    except (KeyError, ValueError) as error:
        actual = repr(error)

print("expected first row of output_layer.weight:", expected)
print("actual:                                   ", actual)
sys.exit(actual != expected)
