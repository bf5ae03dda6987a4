"""LitGPT runs a folder with lit_model.pth and model_config.yaml."""

import shutil
from importlib.metadata import version
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
from litgpt import GPT, Config
from litgpt.config import name_to_config
from litgpt.scripts.convert_hf_checkpoint import convert_hf_checkpoint

from shardcheck.contract.errors import Unsupported
from shardcheck.kit.models import ModelRequest

# By model type: a published model in LitGPT's table.
_PUBLISHED = {
    "falcon": "falcon-7b",
    "gemma": "Gemma-2b",
    "gemma2": "Gemma-2-2b",
    "gemma3_text": "Gemma-3-1b-it",
    "gpt_neox": "pythia-14m",
    "llama": "Llama-2-7b-hf",
    "mistral": "Mistral-7B-v0.1",
    "mixtral": "Mixtral-8x7B-v0.1",
    "olmo": "OLMo-1B-hf",
    "olmo2": "OLMo-2-1124-7B",
    "phi": "phi-2",
    "phi3": "Phi-3-mini-4k-instruct",
    "qwen2": "Qwen2.5-0.5B",
    "qwen3": "Qwen3-0.6B",
    "qwen3_moe": "Qwen3-30B-A3B",
    "stablelm": "stablelm-zephyr-3b",
}
# LitGPT's name for a size or a setting, and those that it has in transformers.
_KEYS = {
    "vocab_size": "vocab_size",
    "padded_vocab_size": "vocab_size",
    "block_size": "max_position_embeddings",
    "n_layer": "num_hidden_layers",
    "n_embd": "hidden_size",
    "n_head": "num_attention_heads",
    "n_query_groups": "num_key_value_heads",
    "intermediate_size": "intermediate_size ffn_hidden_size",
    "moe_intermediate_size": "moe_intermediate_size",
    "n_expert": "num_local_experts num_experts",
    "n_expert_per_token": "num_experts_per_tok",
    "norm_eps": "rms_norm_eps layer_norm_eps layer_norm_epsilon",
    "attention_scores_scalar": "query_pre_attn_scalar",
    "attention_logit_softcapping": "attn_logit_softcapping",
    "final_logit_softcapping": "final_logit_softcapping",
    "norm_topk_prob": "norm_topk_prob",
}


def logits(checkpoint: Path, token_ids: list[int]) -> torch.Tensor:
    model = GPT(Config.from_checkpoint(checkpoint)).eval()
    model.max_seq_length = len(token_ids)
    model.load_state_dict(torch.load(checkpoint / "lit_model.pth", weights_only=True))
    with torch.no_grad():
        given: torch.Tensor = model(torch.tensor([token_ids]))
    return given[0]


class Converter:
    """`litgpt convert_to_litgpt`. It reads no config.json, so the model is first entered in its table."""

    version = version("litgpt")
    reads, engine = "hf", "litgpt"
    models = (*_PUBLISHED,)
    # A changed setting would test only that entry, which is ours.
    grades = ("values",)

    def convert_model(self, request: ModelRequest) -> Path:
        from transformers import AutoConfig

        if not (name := _PUBLISHED.get(request.config["model_type"])):
            raise Unsupported("LitGPT's table has no model of this architecture")
        entry = name_to_config[name] | _sizes_and_settings(AutoConfig.from_pretrained(request.model))
        # It writes beside what it reads.
        folder = shutil.copytree(request.checkpoint, request.output / "model")
        with patch.dict(name_to_config, {name: entry}):
            convert_hf_checkpoint(folder, model_name=name)
        for file in folder.glob("model*.safetensors*"):
            file.unlink()
        return folder


def _sizes_and_settings(config: Any) -> dict[str, Any]:
    entry = {
        ours: value
        for ours, theirs in _KEYS.items()
        for key in theirs.split()
        if (value := getattr(config, key, None)) is not None
    }
    slides = [int(kind == "sliding_attention") for kind in getattr(config, "layer_types", None) or ()]
    rope = config.rope_parameters.get("full_attention", config.rope_parameters)
    if rope["rope_type"] != "default":
        raise Unsupported(f"this wrapper cannot tell LitGPT of {rope['rope_type']} RoPE")
    if local := config.rope_parameters.get("sliding_attention"):
        entry |= {"rope_local_base_freq": local["rope_theta"], "rope_indices": slides}
    return entry | {
        "head_size": getattr(config, "head_dim", None),
        "rope_base": rope["rope_theta"],
        "rotary_percentage": rope.get("partial_rotary_factor", 1.0),
        "sliding_window_size": getattr(config, "sliding_window", None),
        "sliding_window_indices": slides or None,
    }
