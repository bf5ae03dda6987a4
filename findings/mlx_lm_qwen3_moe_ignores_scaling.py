"""mlx-lm ignores `rope_scaling` in Qwen3-MoE.

Its dense Qwen3 reads the key. Adding YaRN under it is the usual way to give these models a longer context,
and here that silently does nothing.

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
    config = transformers.AutoConfig.for_model("qwen3_moe", **SIZES | keys)
    model = transformers.AutoModelForCausalLM.from_config(config, attn_implementation="eager").eval()
    for name, weight in model.requires_grad_(False).named_parameters():
        weight.normal_(float("norm" in name), 0.2)
    # The keys of the published config, which mlx-lm reads.
    vars(model.config).update(rope_theta=10000.0, num_experts=4, rope_scaling=keys["rope_scaling"])
    expected = model(torch.arange(64)[None], use_cache=False).logits[0].numpy()
    with tempfile.TemporaryDirectory() as folder:
        model.save_pretrained(folder)
        actual = np.array(load_model(Path(folder))[0](mx.arange(64)[None])[0])
    return abs(actual - expected).max() / expected.std()


KEYS = dict(
    num_key_value_heads=2, head_dim=16, num_experts=4, num_experts_per_tok=2, moe_intermediate_size=32
)
YARN = dict(rope_type="yarn", factor=4.0, original_max_position_embeddings=8192)
control, faulty = difference(**KEYS, rope_scaling=None), difference(**KEYS, rope_scaling=YARN)
print(f"no scaling: expected a difference under 0.01, actual {control:.1g}")
print(f"YaRN: expected a difference under 0.01, actual {faulty:.1g}")
sys.exit(2 if control > 0.01 else int(faulty > 0.01))
