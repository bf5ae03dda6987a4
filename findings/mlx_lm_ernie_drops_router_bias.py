"""mlx-lm drops the bias by which ERNIE 4.5 MoE chooses its experts.

`sanitize` removes `e_score_correction_bias`, and the router takes the highest scores without it. The
published checkpoints have that tensor.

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


def difference(bias, **keys):
    """The greatest between the two libraries' logits, in standard deviations."""
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model("ernie4_5_moe", **SIZES | keys)
    model = transformers.AutoModelForCausalLM.from_config(config, attn_implementation="eager").eval()
    for weight in model.requires_grad_(False).parameters():
        weight.normal_(0, 0.2)
    model.model.layers[1].mlp.gate.moe_statics.e_score_correction_bias.mul_(bias)
    model.config.rope_theta = model.config.rope_parameters["rope_theta"]
    expected = model(torch.arange(64)[None], use_cache=False).logits[0].numpy()
    with tempfile.TemporaryDirectory() as folder:
        model.save_pretrained(folder)
        actual = np.array(load_model(Path(folder))[0](mx.arange(64)[None])[0])
    return abs(actual - expected).max() / expected.std()


KEYS = dict(num_key_value_heads=2, moe_num_experts=4, moe_k=2, moe_intermediate_size=32)
control, faulty = difference(0, **KEYS), difference(1, **KEYS)
print(f"a bias of 0: expected a difference under 0.01, actual {control:.1g}")
print(f"another bias: expected a difference under 0.01, actual {faulty:.1g}")
sys.exit(2 if control > 0.01 else int(faulty > 0.01))
