"""mlx-lm ignores `rope_parameters`, where transformers 5 saves the RoPE base and its scaling.

Its Llama reads only `rope_theta` and `rope_scaling`, and falls back on a base of 10,000 with no scaling. So
any Llama 3 or Mistral model that transformers 5 has saved, as after fine-tuning, is silently wrong. Many of
its other architectures do the same.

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


def difference(old_key, **keys):
    """The greatest between the two libraries' logits, in standard deviations."""
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model("llama", **SIZES | keys)
    model = transformers.AutoModelForCausalLM.from_config(config, attn_implementation="eager").eval()
    for weight in model.requires_grad_(False).parameters():
        weight.normal_(0, 0.2)
    if old_key:
        model.config.rope_theta = keys["rope_theta"]
    expected = model(torch.arange(64)[None], use_cache=False).logits[0].numpy()
    with tempfile.TemporaryDirectory() as folder:
        model.save_pretrained(folder)
        actual = np.array(load_model(Path(folder))[0](mx.arange(64)[None])[0])
    return abs(actual - expected).max() / expected.std()


control, faulty = difference(True, rope_theta=500000.0), difference(False, rope_theta=500000.0)
print(f"the base under both keys: expected a difference under 0.01, actual {control:.1g}")
print(f"as transformers 5 saves it: expected a difference under 0.01, actual {faulty:.1g}")
sys.exit(2 if control > 0.01 else int(faulty > 0.01))
