"""The arguments that Megatron saves with a model: its defaults, what the model is, and how it is cut."""

import json
from functools import cache
from pathlib import Path
from typing import Any

from shardcheck.forms.description import Settings
from shardcheck.models.model import Model
from shardcheck.models.roles import Played, Roles
from shardcheck.systems.megatron.checks import is_only_hybrid, roles_of
from shardcheck.systems.megatron.function_arguments import function_args, text_settings
from shardcheck.systems.megatron.hybrid import pattern_of

# scripts/freeze_megatron_args.py writes it.
DEFAULTS_FILE = Path(__file__).with_name("default_args.json")
# What earlier releases call an argument.
OLD_NAMES = {
    "norm_epsilon": "layernorm_epsilon",
    "apply_layernorm_1p": "layernorm_zero_centered_gamma",
    "hybrid_override_pattern": "hybrid_layer_pattern",
}
# What a model's config calls one.
IN_CONFIG = {
    "num_experts": "num_moe_experts",
    "use_rope_scaling": "rope_scaling",
    "rotary_seq_len_interpolation_factor": "seq_len_interpolation_factor",
    "decoder_first_pipeline_num_layers": "num_layers_in_first_pipeline_stage",
    "decoder_last_pipeline_num_layers": "num_layers_in_last_pipeline_stage",
}
# With their keys in a config.
MAMBA_SIZES = {
    **{"mamba_num_heads": "mamba_num_heads", "mamba_head_dim": "mamba_head_dim"},
    **{"mamba_num_groups": "n_groups", "mamba_state_dim": "ssm_state_size"},
}
DELTA_SIZES = (
    *("linear_num_key_heads", "linear_key_head_dim", "linear_num_value_heads", "linear_value_head_dim"),
    "linear_conv_kernel_dim",
)


def default_args() -> dict[str, Any]:
    """Those of a run of megatron-core 0.21. A dtype, or a member of an enum, is its name."""
    return dict(_frozen()["args"])


def config_fields() -> set[str]:
    """The arguments that a model's config has too."""
    return {*_frozen()["config_fields"]}


@cache
def _frozen() -> dict[str, Any]:
    return dict(json.loads(DEFAULTS_FILE.read_bytes()))


def parallel_args(model: Model, settings: Settings) -> dict[str, Any]:
    roles = roles_of(model)
    vocabulary, multiple = roles.ends["embedding"].shape[0], settings["vocab_multiple"] * settings["tp"]
    sparse = [int(bool(layer.experts)) for layer in roles.layers]
    return {
        "tensor_model_parallel_size": settings["tp"],
        "pipeline_model_parallel_size": settings["pp"],
        "virtual_pipeline_model_parallel_size": settings["vpp"] if settings["vpp"] > 1 else None,
        "expert_model_parallel_size": settings["ep"],
        "expert_tensor_parallel_size": settings["etp"],
        "context_parallel_size": 1,
        "decoder_first_pipeline_num_layers": settings["first_stage"],
        "decoder_last_pipeline_num_layers": settings["last_stage"],
        "account_for_embedding_in_pipeline_split": False,
        "account_for_loss_in_pipeline_split": False,
        "pipeline_model_parallel_layout": None,
        "vocab_size": vocabulary,
        "make_vocab_size_divisible_by": settings["vocab_multiple"],
        "padded_vocab_size": -(-vocabulary // multiple) * multiple,
        "transformer_impl": "local" if settings["spec"] == "local" else "transformer_engine",
        "moe_grouped_gemm": settings["spec"] == "te" and any(sparse),
        "moe_layer_freq": sparse if len({*sparse}) > 1 and not is_only_hybrid(roles) else 1,
    }


def model_args(model: Model) -> dict[str, Any]:
    roles, config = roles_of(model), text_settings(model.config)
    # Each role as the first layer that has it plays it.
    played = {role: view for layer in reversed(roles.layers) for role, view in layer.played.items()}
    attention = _latent(roles, played) if "kv_down" in played else _grouped(roles, played)
    return {
        "num_layers": len(roles.layers),
        "hidden_size": roles.ends["embedding"].shape[1],
        "ffn_hidden_size": _rows(played, "up") or config.get("intermediate_size"),
        "num_attention_heads": roles.heads,
        "max_position_embeddings": config.get("max_position_embeddings"),
        "seq_length": config.get("max_position_embeddings"),
        "normalization": "RMSNorm",
        "add_bias_linear": "o.bias" in played,
        "untie_embeddings_and_output_weights": not roles.tied,
        "mtp_num_layers": len(roles.mtp) or None,
        "bf16": roles.ends["embedding"].dtype == "bfloat16",
        "fp16": roles.ends["embedding"].dtype == "float16",
        "multi_latent_attention": "kv_down" in played,
        **attention,
        "num_experts": roles.expert_count or None,
        **_experts(roles),
        **_mixers(roles),
        **function_args(roles, config, attention["kv_channels"]),
    }


def _grouped(roles: Roles, played: Played) -> dict[str, Any]:
    return {
        "attention_output_gate": "gated_q" in played,
        "group_query_attention": True,
        "num_query_groups": roles.kv_heads,
        "kv_channels": roles.size("head_size"),
        "add_qkv_bias": "k.bias" in played,
        "qk_layernorm": "q_norm" in played or "wide_q_norm" in played,
        "softmax_type": "learnable" if "sinks" in played else "vanilla",
    }


def _latent(roles: Roles, played: Played) -> dict[str, Any]:
    (kv_rank,), value = played["kv_down_norm"].shape, played["o"].shape[1] // roles.heads
    return {
        "group_query_attention": False,
        "num_query_groups": roles.heads,
        "kv_channels": value,
        "add_qkv_bias": False,
        "qk_layernorm": True,
        "q_lora_rank": _rows(played, "q_down"),
        "kv_lora_rank": kv_rank,
        "qk_head_dim": played["kv_up"].shape[0] // roles.heads - value,
        "qk_pos_emb_head_dim": played["kv_down"].shape[0] - kv_rank,
        "v_head_dim": value,
    }


def _experts(roles: Roles) -> dict[str, Any]:
    layer = next((layer for layer in roles.layers if layer.experts), None)
    if layer is None:
        return {}
    return {
        "moe_ffn_hidden_size": _rows(layer.experts[0], "expert_up"),
        "moe_shared_expert_intermediate_size": _rows(layer.played, "shared_up"),
        "moe_shared_expert_gate": "shared_router" in layer.played,
        "moe_router_enable_expert_bias": "score_bias" in layer.played,
    }


def _mixers(roles: Roles) -> dict[str, Any]:
    if is_only_hybrid(roles):
        sizes = {name: roles.size(key) for name, key in MAMBA_SIZES.items()}
        return sizes | {"hybrid_layer_pattern": pattern_of(roles), "is_hybrid_model": True}
    if not roles.has("delta_out"):
        return {}
    return {name: roles.size(name) for name in DELTA_SIZES} | {
        "experimental_attention_variant": "gdn",
        "linear_attention_freq": [int("delta_out" in layer.played) for layer in roles.layers],
    }


def _rows(played: Played, role: str) -> int | None:
    return played[role].shape[0] if role in played else None
