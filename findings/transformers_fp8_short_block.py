"""FineGrainedFP8Config(dequantize=True) gives wrong weights when a last block is short.

The block size is taken from the shapes of the weight and its scales, and not from `weight_block_size`.
A weight of 192 rows has two rows of scales, for rows 0-127 and 128-191. It is cut at 96 instead, so
rows 96-127 get the second scale, with no warning. DeepSeek-V3's kv_a_proj_with_mqa has 576 rows and five
rows of scales; as 5 does not divide 576, that one raises.

Seen in transformers 5.27.1. Exits 1 while the fault is there.
"""

import sys
import tempfile

import torch
import transformers
from safetensors.torch import save_file

NAME = "model.layers.0.mlp.up_proj.weight"
config = transformers.LlamaConfig(
    vocab_size=8, hidden_size=128, intermediate_size=192, num_hidden_layers=1, num_attention_heads=1
)
state = transformers.LlamaForCausalLM(config).state_dict()
state[NAME] = torch.ones(192, 128).to(torch.float8_e4m3fn)
state[f"{NAME}_scale_inv"] = torch.tensor([[1.0], [2.0]])
config.quantization_config = {"quant_method": "fp8", "weight_block_size": [128, 128]}

with tempfile.TemporaryDirectory() as folder:
    config.save_pretrained(folder)
    save_file(state, f"{folder}/model.safetensors")
    plain = transformers.FineGrainedFP8Config(dequantize=True)
    model = transformers.LlamaForCausalLM.from_pretrained(folder, quantization_config=plain)

actual = int((model.state_dict()[NAME][:, 0] == 1).sum())
print("transformers", transformers.__version__)
print("expected 128 rows under the first scale")
print("actual  ", actual)
sys.exit(0 if actual == 128 else 1)
