"""The config that a bare model type stands for: transformers' defaults, and what they leave unsaid."""

from typing import Any

from transformers import CONFIG_MAPPING
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

from shardcheck.models.from_transformers import library


def _layers(*kinds: str) -> dict[str, Any]:
    return {"num_hidden_layers": len(kinds), "layer_types": [*kinds]}


def _rope(kind: str, base: float, positions: int, **keys: Any) -> dict[str, Any]:
    rope = {"rope_type": kind, "rope_theta": base, **keys}
    return {"rope_parameters": rope, "max_position_embeddings": positions}


def _deepseek_yarn(scale: float) -> dict[str, Any]:
    ramp = {"factor": 40.0, "beta_fast": 32.0, "beta_slow": 1.0, "original_max_position_embeddings": 4096}
    return _rope("yarn", 10000.0, 163840, mscale=scale, mscale_all_dim=scale, **ramp)


_FULL, _SLIDING = "full_attention", "sliding_attention"
_GEMMA4 = _layers(_SLIDING, _SLIDING, _SLIDING, _FULL) | {"final_logit_softcapping": 30.0}
_MROPE = {"partial_rotary_factor": 0.25, "mrope_section": [11, 11, 10], "mrope_interleaved": True}
_NO_MTP = {"num_nextn_predict_layers": 0}
_LONG = {key: [1 + n / 4 for n in range(16)] for key in ("short_factor", "long_factor")}
# Where the defaults make no model that runs, or one that lacks what the published ones all have.
_STATED: dict[str, dict[str, Any]] = {
    "afmoe": {"mup_enabled": True},
    "bamba": {"attn_layer_indices": [2]},
    "bitnet": {"tie_word_embeddings": True},
    "dbrx": {"attn_config": {"kv_n_heads": 4, "clip_qkv": 8, "rope_theta": 10000.0}},
    "deepseek_v2": {
        **{"num_experts_per_tok": 6, "n_group": 1, "topk_group": 1, "first_k_dense_replace": 1},
        **_deepseek_yarn(0.707),
    },
    "deepseek_v3": _deepseek_yarn(1.0) | _NO_MTP,
    "dots1": {
        **{"n_routed_experts": 128, "n_shared_experts": 2, "num_experts_per_tok": 6},
        **{"first_k_dense_replace": 1, "norm_topk_prob": True, "routed_scaling_factor": 2.5},
    },
    "exaone4": _layers(_SLIDING, _SLIDING, _SLIDING, _FULL) | {"sliding_window_pattern": "LLLG"},
    "falcon_h1": {"mamba_rms_norm": True, "mamba_norm_before_gate": False},
    "gemma3n_text": _layers(_SLIDING, _SLIDING, _FULL, _SLIDING, _FULL) | {"num_kv_shared_layers": 2},
    **dict.fromkeys(("gemma4_text", "gemma4_unified_text"), _GEMMA4),
    **{kind: {"text_config": _GEMMA4} for kind in ("gemma4", "gemma4_unified")},
    "glm4_moe": {"head_dim": 128, "num_attention_heads": 32, "use_qk_norm": True} | _NO_MTP,
    "gpt_bigcode": {"n_inner": 3072},
    "granitemoehybrid": _layers("mamba", "mamba", "attention", "mamba") | {"position_embedding_type": "nope"},
    "hunyuan_v1_dense": {"head_dim": 128},
    "laguna": _layers(_FULL, _SLIDING, _SLIDING, _SLIDING),
    "lfm2": _layers("conv", "conv", _FULL, "conv") | {"full_attn_idxs": [2]},
    "lfm2_moe": _layers("conv", "conv", _FULL, "conv"),
    "mellum": _layers(_SLIDING, _SLIDING, _SLIDING, _FULL),
    "minicpm3": _rope("longrope", 10000.0, 32768, original_max_position_embeddings=32768, **_LONG),
    "minimax_m2": _rope("default", 5000000.0, 196608, partial_rotary_factor=0.5) | {"use_routing_bias": True},
    "ministral": {"head_dim": 128},
    "mistral3": {"architectures": ["Mistral3ForConditionalGeneration"]},
    "nemotron": {"num_key_value_heads": 8},
    "nemotron_h": {"layers_block_type": ["mamba", "moe", "attention", "moe"]},
    "phimoe": {"attention_bias": True, "lm_head_bias": True},
    **dict.fromkeys(("qwen3_5_text", "qwen3_5_moe_text"), _rope("default", 1e7, 262144, **_MROPE)),
    "qwen3_moe": {"head_dim": 128, "norm_topk_prob": True},
    "recurrent_gemma": {"num_key_value_heads": 1},
    "solar_open": _rope("default", 1000000.0, 131072, partial_rotary_factor=1.0),
}


def causal_types() -> list[str]:
    return [*MODEL_FOR_CAUSAL_LM_MAPPING_NAMES]


def is_model_type(name: str) -> bool:
    return name in CONFIG_MAPPING


def default_config(model_type: str) -> dict[str, Any]:
    """Raises `Refusal`."""
    config = library.in_full({"model_type": model_type, **_STATED.get(model_type, {})})
    # BERT and its kin see later tokens unless they are told otherwise.
    return config | ({"is_decoder": True} if "is_decoder" in config else {})
