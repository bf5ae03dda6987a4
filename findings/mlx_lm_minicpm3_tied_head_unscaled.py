"""mlx-lm leaves out MiniCPM3's scale on the logits when the head is tied to the embedding.

It divides by `hidden_size / dim_model_base` only for a head of its own. transformers ties the two by
default, and then saves no head.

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
    config = transformers.AutoConfig.for_model("minicpm3", **SIZES | keys)
    model = transformers.AutoModelForCausalLM.from_config(config, attn_implementation="eager").eval()
    for name, weight in model.requires_grad_(False).named_parameters():
        weight.normal_(float("norm" in name), 0.2)
    # mlx-lm needs the keys that the published config has.
    model.config.rope_theta = 10000.0
    vars(model.config)["rope_scaling"] = {"original_max_position_embeddings": config.max_position_embeddings}
    expected = model(torch.arange(64)[None], use_cache=False).logits[0].numpy()
    with tempfile.TemporaryDirectory() as folder:
        model.save_pretrained(folder)
        actual = np.array(load_model(Path(folder))[0](mx.arange(64)[None])[0])
    return abs(actual - expected).max() / expected.std()


KEYS = dict(
    num_key_value_heads=4,
    dim_model_base=16,
    kv_lora_rank=16,
    q_lora_rank=16,
    qk_rope_head_dim=8,
    qk_nope_head_dim=8,
    v_head_dim=16,
)
control, faulty = difference(**KEYS, tie_word_embeddings=False), difference(**KEYS, tie_word_embeddings=True)
print(f"a head of its own: expected a difference under 0.01, actual {control:.1g}")
print(f"a tied head: expected a difference under 0.01, actual {faulty:.1g}")
sys.exit(2 if control > 0.01 else int(faulty > 0.01))
