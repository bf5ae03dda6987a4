"""Loading and saving Kimi Linear renames its dense layer's `mlp` to `block_sparse_moe`.

The load renames `block_sparse_moe` to `mlp`, and the save reverses that in every layer. transformers reads
the result, and llama.cpp and mlx-lm do not.

Seen in transformers 5.27.1. Exits 1 while the fault is there, and 2 if it cannot tell.
"""

import sys
import tempfile
from pathlib import Path

import transformers
from safetensors.torch import load_file, save_file

SIZES = dict(vocab_size=16, hidden_size=16, intermediate_size=16, moe_intermediate_size=8, kv_lora_rank=8)
SIZES |= dict(num_hidden_layers=2, num_attention_heads=2, num_key_value_heads=2, num_experts_per_tok=2)
SIZES |= dict(pad_token_id=0, bos_token_id=1, eos_token_id=2)
config = transformers.AutoConfig.for_model("kimi_linear", **SIZES, num_local_experts=2, linear_num_heads=2)

with tempfile.TemporaryDirectory() as first, tempfile.TemporaryDirectory() as second:
    transformers.AutoModelForCausalLM.from_config(config).save_pretrained(first)
    # A checkpoint with the makers' names.
    tensors = load_file(file := f"{first}/model.safetensors")
    tensors = {name.replace("layers.0.block_sparse_moe.", "layers.0.mlp."): t for name, t in tensors.items()}
    save_file({name: tensor.clone() for name, tensor in tensors.items()}, file + "~", {"format": "pt"})
    Path(file + "~").replace(file)
    model, info = transformers.AutoModelForCausalLM.from_pretrained(first, output_loading_info=True)
    model.save_pretrained(second)
    saved = load_file(f"{second}/model.safetensors")

print("expected: the names that were loaded, among them", sorted(tensors.keys() - saved.keys()))
print("actual:  ", sorted(saved.keys() - tensors.keys()) or "the same")
sys.exit(2 if info["missing_keys"] else int(saved.keys() != tensors.keys()))
