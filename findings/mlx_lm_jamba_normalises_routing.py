"""mlx-lm scales the weights of Jamba's chosen experts to add up to 1, which Jamba does not.

It takes the softmax of the chosen experts' scores, where the model takes it over all experts and then
chooses. Every published Jamba with experts is affected. The two agree if every expert is chosen.

Seen in mlx-lm 0.32.2, with transformers 5.27.1. Exits 1 while the fault is there, and 2 if it cannot tell.
"""

import sys
import tempfile
from pathlib import Path

import mlx.core as mx
import numpy as np
import torch
import transformers
from mlx_lm.utils import load_model

SIZES = dict(vocab_size=64, hidden_size=64, intermediate_size=64, num_hidden_layers=2, num_attention_heads=4)


def difference(**keys):
    """The greatest between the two libraries' logits, in standard deviations."""
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model("jamba", **SIZES | keys)
    model = transformers.AutoModelForCausalLM.from_config(config, attn_implementation="eager").eval()
    for weight in model.requires_grad_(False).parameters():
        weight.normal_(0, 0.2)
    expected = model(torch.arange(64)[None], use_cache=False).logits[0].numpy()
    with tempfile.TemporaryDirectory() as folder:
        model.save_pretrained(folder)
        actual = np.array(load_model(Path(folder))[0](mx.arange(64)[None])[0])
    return abs(actual - expected).max() / expected.std()


KEYS = dict(num_key_value_heads=2, attn_layer_period=2, attn_layer_offset=1, use_mamba_kernels=False)
control, faulty = difference(**KEYS, num_experts=2), difference(**KEYS, num_experts=8)
print(f"2 of 2 experts: expected a difference under 0.01, actual {control:.1g}")
print(f"2 of 8 experts: expected a difference under 0.01, actual {faulty:.1g}")
sys.exit(2 if control > 0.01 else int(faulty > 0.01))
