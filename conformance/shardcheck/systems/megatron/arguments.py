"""The `args` that Megatron-LM saves with a model: those that say what it is and how it is cut."""

from typing import Any

from shardcheck.forms.description import Settings
from shardcheck.models.configs import meaning
from shardcheck.models.model import Model
from shardcheck.models.roles import Played, Roles
from shardcheck.systems.megatron.checks import roles_of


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
        "moe_layer_freq": sparse if len({*sparse}) > 1 else 1,
    }


def model_args(model: Model) -> dict[str, Any]:
    roles, config = roles_of(model), meaning(model.config)
    first, hidden = roles.layers[0].played, roles.ends["embedding"].shape[1]
    dense = next((layer.played["up"] for layer in roles.layers if "up" in layer.played), None)
    return {
        "num_layers": len(roles.layers),
        "hidden_size": hidden,
        "ffn_hidden_size": dense.shape[0] if dense else config.get("intermediate_size"),
        "num_attention_heads": roles.heads,
        "max_position_embeddings": config.get("max_position_embeddings"),
        "seq_length": config.get("max_position_embeddings"),
        "position_embedding_type": "rope",
        "rotary_base": config.get("rope_theta"),
        "rotary_percent": config.get("partial_rotary_factor", 1.0),
        "normalization": "RMSNorm",
        "norm_epsilon": config.get("rms_norm_eps"),
        "layernorm_zero_centered_gamma": roles.conventions.norm_offset == 1,
        "rotary_interleaved": roles.conventions.rotary == "neighbours",
        "swiglu": (config.get("hidden_activation") or config.get("hidden_act", "silu")) == "silu",
        "add_bias_linear": "o.bias" in first,
        "untie_embeddings_and_output_weights": not roles.tied,
        "mtp_num_layers": len(roles.mtp) or None,
        "bf16": roles.ends["embedding"].dtype == "bfloat16",
        "fp16": roles.ends["embedding"].dtype == "float16",
        "multi_latent_attention": "kv_down" in first,
        **(_grouped(roles, first) if "q" in first else _latent(roles, first)),
        "num_experts": roles.expert_count or None,
        **_experts(roles, config),
    }


def _grouped(roles: Roles, played: Played) -> dict[str, Any]:
    return {
        "group_query_attention": True,
        "num_query_groups": roles.kv_heads,
        "kv_channels": played["q"].shape[0] // roles.heads,
        "add_qkv_bias": "q.bias" in played,
        "qk_layernorm": "q_norm" in played,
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


def _experts(roles: Roles, config: dict[str, Any]) -> dict[str, Any]:
    layer = next((layer for layer in roles.layers if layer.experts), None)
    if layer is None:
        return {}
    return {
        "moe_ffn_hidden_size": _rows(layer.experts[0], "expert_up"),
        "moe_shared_expert_intermediate_size": _rows(layer.played, "shared_up"),
        "moe_router_topk": config.get("num_experts_per_tok"),
        "moe_router_topk_scaling_factor": config.get("routed_scaling_factor"),
        "moe_router_enable_expert_bias": "score_bias" in layer.played,
        "moe_router_score_function": "sigmoid" if "score_bias" in layer.played else "softmax",
    }


def _rows(played: Played, role: str) -> int | None:
    return played[role].shape[0] if role in played else None
