"""A Hugging Face folder as a GGUF file, by the gguf package's own table of names."""

import json
import re
from collections import defaultdict

import gguf
import numpy as np
from safetensors.torch import load_file

ARCHITECTURES = {
    "llama": "LLAMA",
    "mixtral": "LLAMA",
    "qwen2": "QWEN2",
    "qwen3": "QWEN3",
    "qwen3_moe": "QWEN3MOE",
}


def write_gguf(folder, path, kind="F32", pairs_rotary=None, extend=None, **options):
    """Matrices get the type `kind` if their rows are whole blocks. `extend` may add to the writer."""
    config = json.loads((folder / "config.json").read_text())
    architecture = gguf.MODEL_ARCH[ARCHITECTURES[config["model_type"]]]
    writer = gguf.GGUFWriter(path, gguf.MODEL_ARCH_NAMES[architecture], **options)
    _add_sizes(writer, config)
    if extend:
        extend(writer)
    names, kind = (
        gguf.get_tensor_name_map(architecture, config["num_hidden_layers"]),
        gguf.GGMLQuantizationType[kind],
    )
    heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    for name, values in _with_experts_stacked(load_file(folder / "model.safetensors")):
        count = heads.get(name.split(".")[-2])
        if count and (architecture == gguf.MODEL_ARCH.LLAMA if pairs_rotary is None else pairs_rotary):
            values = values.reshape(count, 2, -1, *values.shape[1:]).swapaxes(1, 2).reshape(values.shape)
        fits = values.ndim > 1 and not values.shape[-1] % gguf.GGML_QUANT_SIZES[kind][0]
        own = kind if fits else gguf.GGMLQuantizationType.F32
        writer.add_tensor(
            names.get_name(name, (".weight", ".bias")), gguf.quantize(values, own), raw_dtype=own
        )
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def _add_sizes(writer, config):
    size = config.get("head_dim") or config["hidden_size"] // config["num_attention_heads"]
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_key_length(size)
    writer.add_value_length(size)
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    if experts := config.get("num_experts") or config.get("num_local_experts"):
        writer.add_expert_count(experts)
        writer.add_expert_used_count(config["num_experts_per_tok"])
    if "moe_intermediate_size" in config:
        writer.add_expert_feed_forward_length(config["moe_intermediate_size"])


def _with_experts_stacked(tensors):
    stacks = defaultdict(dict)
    for name, tensor in tensors.items():
        if found := re.fullmatch(r"(.*\.experts)\.(\d+)(\..*)", name):
            stacks[found[1] + found[3]][int(found[2])] = tensor.float().numpy()
        else:
            yield name, tensor.float().numpy()
    for name, experts in stacks.items():
        yield name, np.stack([experts[number] for number in sorted(experts)])
