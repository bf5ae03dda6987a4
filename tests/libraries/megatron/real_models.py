"""Real GPTModels, built from a checkpoint's `args` as Megatron-LM's training script would build them."""

import dataclasses

import torch
from megatron.core import parallel_state
from megatron.core.fusions.fused_bias_geglu import quick_gelu
from megatron.core.models.gpt import GPTModel
from megatron.core.models.gpt.gpt_layer_specs import get_gpt_decoder_block_spec, get_gpt_mtp_block_spec
from megatron.core.transformer import MLATransformerConfig, TransformerConfig

from shardcheck.impls.megatron_on_cpu.layers import Attention
from shardcheck.systems.megatron.arguments import model_args, parallel_args

RANKS = 4
TOKENS = torch.tensor([[3, 51, 17, 40, 8, 33, 0, 26]])
RENAMED = {
    "num_experts": "num_moe_experts",
    "decoder_first_pipeline_num_layers": "num_layers_in_first_pipeline_stage",
    "decoder_last_pipeline_num_layers": "num_layers_in_last_pipeline_stage",
}


def args_of(model, settings):
    dtype = getattr(torch, model.config["dtype"])
    return model_args(model) | parallel_args(model, settings) | {"params_dtype": dtype}


def config_of(args, hf_config):
    kind = MLATransformerConfig if args["multi_latent_attention"] else TransformerConfig
    fields = {field.name for field in dataclasses.fields(kind)}
    values = {RENAMED.get(key, key): value for key, value in args.items() if RENAMED.get(key, key) in fields}
    values |= {"use_cpu_initialization": True, "pipeline_dtype": args["params_dtype"]}
    values |= {"activation_func": torch.nn.functional.silu, "hidden_dropout": 0.0, "attention_dropout": 0.0}
    values |= {"moe_token_dispatcher_type": "allgather", "moe_router_load_balancing_type": "none"}
    values |= {"gated_linear_unit": True}
    if args["multi_latent_attention"]:
        values |= {"rope_type": "rope", "rotary_scaling_factor": 1.0}
    if hf_config["model_type"] != "gpt_oss":
        return kind(**values)
    values |= {"activation_func": quick_gelu, "bias_dropout_fusion": False, "window_size": None}
    config, rope = kind(**values), hf_config["rope_scaling"]
    config.yarn_rotary_scaling_factor, config.yarn_mscale, config.yarn_mscale_all_dim = rope["factor"], 1, 0
    config.yarn_original_max_position_embeddings = rope["original_max_position_embeddings"]
    config.yarn_beta_fast, config.yarn_beta_slow = rope["beta_fast"], rope["beta_slow"]
    config.yarn_correction_range_round_to_int = rope["truncate"]
    return config


def built(args, hf_config):
    """This rank's chunks."""
    config, te = config_of(args, hf_config), args["transformer_impl"] != "local"
    chunks = []
    for stage in range(vpp) if (vpp := config.virtual_pipeline_model_parallel_size) else [None]:
        spec = get_gpt_decoder_block_spec(config, te, "RMSNorm", vp_stage=stage)
        for layer in spec.layer_specs:
            layer.submodules.self_attention.submodules.core_attention = Attention
        mtp = config.mtp_num_layers and get_gpt_mtp_block_spec(config, spec, te, vp_stage=stage)
        model = GPTModel(
            config,
            spec,
            args["padded_vocab_size"],
            args["max_position_embeddings"],
            pre_process=parallel_state.is_pipeline_first_stage(ignore_virtual=False, vp_stage=stage),
            post_process=parallel_state.is_pipeline_last_stage(ignore_virtual=False, vp_stage=stage),
            parallel_output=False,
            share_embeddings_and_output_weights=not args["untie_embeddings_and_output_weights"],
            position_embedding_type="yarn" if hf_config["model_type"] == "gpt_oss" else "rope",
            rotary_percent=args["rotary_percent"],
            rotary_base=args["rotary_base"],
            mtp_block_spec=mtp,
            vp_stage=stage,
        )
        chunks.append(model.to(args["params_dtype"]).eval())
    return chunks


def sharded(chunks):
    metadata = {"dp_cp_group": parallel_state.get_data_parallel_group(with_context_parallel=True)}
    return {f"model{n}": chunk.sharded_state_dict(metadata=metadata) for n, chunk in enumerate(chunks)}
