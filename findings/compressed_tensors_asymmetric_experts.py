"""transformers cannot dequantise experts that compressed-tensors packed with zero points.

CompressedTensorsDequantize hands each expert to the decompressor without its `weight_zero_point`, so
from_pretrained raises, after "Asymmetric quant requires zero-point values". Dense layers of the same
scheme load. Reported, with a fix, in huggingface/transformers#47430.

Seen in transformers 5.27.1 with compressed-tensors 0.21.0. Exits 1 while the fault is there.
"""

import sys
import tempfile

import torch
import transformers
from compressed_tensors.compressors import PackedQuantizationCompressor
from compressed_tensors.quantization import QuantizationScheme
from safetensors.torch import load_file, save_file

sizes = {"hidden_size": 32, "moe_intermediate_size": 32, "num_experts": 2, "num_experts_per_tok": 1}
heads = {"num_attention_heads": 1, "num_key_value_heads": 1}
config = transformers.Qwen3MoeConfig(vocab_size=8, num_hidden_layers=1, **sizes, **heads)
weights = {"num_bits": 4, "type": "int", "symmetric": False, "strategy": "group", "group_size": 32}
scheme = {"targets": ["Linear"], "weights": weights}
numbers = {"weight_scale": torch.ones(32, 1), "weight_zero_point": torch.ones(32, 1, dtype=torch.int8)}

with tempfile.TemporaryDirectory() as folder:
    transformers.Qwen3MoeForCausalLM(config).save_pretrained(folder)
    state = load_file(f"{folder}/model.safetensors")
    for name in [name for name in state if ".experts." in name]:
        plain = {"weight": torch.full_like(state.pop(name), 3), **numbers}
        packed = PackedQuantizationCompressor.compress(plain, QuantizationScheme(**scheme))
        state |= {name.removesuffix("weight") + key: tensor.clone() for key, tensor in packed.items()}
    save_file(state, f"{folder}/model.safetensors")
    config.quantization_config = {
        "quant_method": "compressed-tensors",
        "format": "pack-quantized",
        "quantization_status": "compressed",
        "config_groups": {"group_0": scheme},
        "ignore": ["lm_head", "re:.*self_attn.*", "re:.*mlp.gate$"],
    }
    config.save_pretrained(folder)
    try:
        wanted = transformers.CompressedTensorsConfig(dequantize=True)
        model = transformers.Qwen3MoeForCausalLM.from_pretrained(folder, quantization_config=wanted)
        actual = model.state_dict()["model.layers.0.mlp.experts.down_proj"].unique().tolist()
    except RuntimeError as error:
        actual = f"RuntimeError: {error}"

print("transformers", transformers.__version__)
print("expected [3.0]")
print("actual  ", actual)
sys.exit(0 if actual == [3.0] else 1)
