"""mlx-lm's MiMo-V2-Flash sees one token fewer in its window than transformers' does.

transformers follows SGLang, where `sliding_window_size` counts the earlier tokens. mlx-lm counts the
current one among them. The published model has such a window.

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


def difference(window, **keys):
    """The greatest between the two libraries' logits, in standard deviations."""
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model("mimo_v2_flash", **SIZES | keys)
    model = transformers.AutoModelForCausalLM.from_config(config, attn_implementation="eager").eval()
    for weight in model.requires_grad_(False).parameters():
        weight.normal_(0, 0.2)
    # The keys of the published config, which mlx-lm reads.
    old = dict(
        hybrid_layer_pattern=[0, 1], moe_layer_freq=[0, 1], n_shared_experts=None, layernorm_epsilon=1e-5
    )
    old |= dict(
        add_swa_attention_sink_bias=True, add_full_attention_sink_bias=False, partial_rotary_factor=0.334
    )
    old |= dict(
        topk_method="noaux_tc", scoring_func="sigmoid", rope_theta=5e6, swa_rope_theta=1e4, swa_head_dim=24
    )
    old |= dict(
        swa_num_attention_heads=4, swa_num_key_value_heads=2, swa_v_head_dim=16, sliding_window_size=window
    )
    vars(model.config).update(old)
    expected = model(torch.arange(64)[None], use_cache=False).logits[0].numpy()
    with tempfile.TemporaryDirectory() as folder:
        model.save_pretrained(folder)
        actual = np.array(load_model(Path(folder))[0](mx.arange(64)[None])[0])
    return abs(actual - expected).max() / expected.std()


KEYS = dict(
    num_key_value_heads=1,
    head_dim=24,
    v_head_dim=16,
    n_routed_experts=4,
    num_experts_per_tok=2,
    moe_intermediate_size=32,
    sliding_window_size=8,
)
control, faulty = difference(9, **KEYS), difference(8, **KEYS)
print(f"mlx-lm told of one more: expected a difference under 0.01, actual {control:.1g}")
print(f"both told the same: expected a difference under 0.01, actual {faulty:.1g}")
sys.exit(2 if control > 0.01 else int(faulty > 0.01))
