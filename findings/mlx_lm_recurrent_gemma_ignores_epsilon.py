"""mlx-lm gives the norms in RecurrentGemma's layers an epsilon of 1e-5, whatever `rms_norm_eps` says.

Only the final norm gets the config's. The published models have 1e-6, which counts wherever activations are
small, as the embeddings are here.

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
    config = transformers.AutoConfig.for_model("recurrent_gemma", **SIZES | keys)
    model = transformers.AutoModelForCausalLM.from_config(config, attn_implementation="eager").eval()
    for weight in model.requires_grad_(False).parameters():
        weight.normal_(0, 0.2)
    model.get_input_embeddings().weight.mul_(0.002)
    model.config.rope_theta = 10000.0
    expected = model(torch.arange(64)[None], use_cache=False).logits[0].numpy()
    with tempfile.TemporaryDirectory() as folder:
        model.save_pretrained(folder)
        actual = np.array(load_model(Path(folder))[0](mx.arange(64)[None])[0])
    return abs(actual - expected).max() / expected.std()


KEYS = dict(num_key_value_heads=1, num_hidden_layers=3)
control, faulty = difference(**KEYS, rms_norm_eps=1e-5), difference(**KEYS, rms_norm_eps=1e-6)
print(f"an epsilon of 1e-5: expected a difference under 0.01, actual {control:.1g}")
print(f"an epsilon of 1e-6: expected a difference under 0.01, actual {faulty:.1g}")
sys.exit(2 if control > 0.01 else int(faulty > 0.01))
