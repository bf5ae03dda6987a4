"""The `args` that Megatron-LM saves with a model: those that say what it is and how it is cut."""

from typing import Any

from shardcheck.forms.description import Settings
from shardcheck.models.configs import meaning
from shardcheck.models.decoder import Attention, Decoder, LatentAttention, Mlp, Moe
from shardcheck.models.model import Model
from shardcheck.systems.megatron.checks import decoder_of, expert_count


def parallel_args(model: Model, settings: Settings) -> dict[str, Any]:
    decoder = decoder_of(model)
    vocabulary, multiple = decoder.embedding.shape[0], settings["vocab_multiple"] * settings["tp"]
    sparse = [int(isinstance(layer.mlp, Moe)) for layer in decoder.layers]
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
    decoder, config = decoder_of(model), meaning(model.config)
    attention, hidden = decoder.layers[0].attention, decoder.embedding.shape[1]
    dense = next((layer.mlp for layer in decoder.layers if isinstance(layer.mlp, Mlp)), None)
    return {
        "num_layers": len(decoder.layers),
        "hidden_size": hidden,
        "ffn_hidden_size": _width(dense) if dense else config.get("intermediate_size"),
        "num_attention_heads": attention.heads,
        "max_position_embeddings": config.get("max_position_embeddings"),
        "seq_length": config.get("max_position_embeddings"),
        "position_embedding_type": "rope",
        "rotary_base": config.get("rope_theta"),
        "rotary_percent": config.get("partial_rotary_factor", 1.0),
        "normalization": "RMSNorm",
        "norm_epsilon": config.get("rms_norm_eps"),
        "swiglu": True,
        "add_bias_linear": attention.o.bias is not None,
        "untie_embeddings_and_output_weights": not decoder.tied,
        "mtp_num_layers": len(decoder.mtp) or None,
        "bf16": decoder.embedding.dtype == "bfloat16",
        "fp16": decoder.embedding.dtype == "float16",
        "multi_latent_attention": isinstance(attention, LatentAttention),
        **(_grouped(attention) if isinstance(attention, Attention) else _latent(attention)),
        "num_experts": expert_count(decoder) or None,
        **_experts(decoder, config),
    }


def _grouped(attention: Attention) -> dict[str, Any]:
    return {
        "group_query_attention": True,
        "num_query_groups": attention.kv_heads,
        "kv_channels": attention.q.weight.shape[0] // attention.heads,
        "add_qkv_bias": attention.q.bias is not None,
        "qk_layernorm": attention.q_norm is not None,
        "softmax_type": "learnable" if attention.sinks else "vanilla",
    }


def _latent(attention: LatentAttention) -> dict[str, Any]:
    (kv_rank,), value = attention.kv_norm.shape, attention.o.weight.shape[1] // attention.heads
    return {
        "group_query_attention": False,
        "num_query_groups": attention.heads,
        "kv_channels": value,
        "add_qkv_bias": False,
        "qk_layernorm": True,
        "q_lora_rank": attention.q_norm and attention.q_norm.shape[0],
        "kv_lora_rank": kv_rank,
        "qk_head_dim": attention.kv_up.weight.shape[0] // attention.heads - value,
        "qk_pos_emb_head_dim": attention.kv_down.weight.shape[0] - kv_rank,
        "v_head_dim": value,
    }


def _experts(decoder: Decoder, config: dict[str, Any]) -> dict[str, Any]:
    moe = next((layer.mlp for layer in decoder.layers if isinstance(layer.mlp, Moe)), None)
    if moe is None:
        return {}
    return {
        "moe_ffn_hidden_size": _width(moe.experts[0]),
        "moe_shared_expert_intermediate_size": moe.shared and _width(moe.shared),
        "moe_router_topk": config.get("num_experts_per_tok"),
        "moe_router_topk_scaling_factor": config.get("routed_scaling_factor"),
        "moe_router_enable_expert_bias": moe.score_bias is not None,
        "moe_router_score_function": "sigmoid" if moe.score_bias else "softmax",
    }


def _width(mlp: Mlp) -> int:
    return mlp.up.weight.shape[0]
