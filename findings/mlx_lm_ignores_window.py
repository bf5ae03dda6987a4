"""mlx-lm lets Gemma 2 and Mistral attend past their `sliding_window`.

Its Gemma 2 has no window at all, and its Mistral has one only if the config has `layer_types`. Every
published Gemma 2 model, and Mistral-7B-v0.1, has a window of 4,096, and so differs on longer texts.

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


def difference(kind, **keys):
    """The greatest between the two libraries' logits, in standard deviations."""
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(kind, **SIZES | keys)
    model = transformers.AutoModelForCausalLM.from_config(config, attn_implementation="eager").eval()
    for weight in model.requires_grad_(False).parameters():
        weight.normal_(0, 0.2)
    expected = model(torch.arange(64)[None], use_cache=False).logits[0].numpy()
    with tempfile.TemporaryDirectory() as folder:
        model.save_pretrained(folder)
        actual = np.array(load_model(Path(folder))[0](mx.arange(64)[None])[0])
    return abs(actual - expected).max() / expected.std()


KINDS = "gemma2", "mistral"
KEYS = dict(num_key_value_heads=2, head_dim=16, query_pre_attn_scalar=16)
control, faulty = (
    max(difference(kind, **KEYS, sliding_window=4096) for kind in KINDS),
    min(difference(kind, **KEYS, sliding_window=8) for kind in KINDS),
)
print(f"a window longer than the text: expected a difference under 0.01, actual {control:.1g}")
print(f"a window of 8, in the better of the two: expected a difference under 0.01, actual {faulty:.1g}")
sys.exit(2 if control > 0.01 else int(faulty > 0.01))
