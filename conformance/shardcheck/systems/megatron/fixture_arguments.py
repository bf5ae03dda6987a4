"""What a run saves of its arguments: Megatron-LM's `args`, or Megatron-Bridge's run_config.yaml."""

from argparse import Namespace
from collections.abc import Mapping
from typing import Any

import yaml

from shardcheck.forms.conversion import ITERATION, Side
from shardcheck.systems.megatron.arguments import (
    IN_CONFIG,
    OLD_NAMES,
    config_fields,
    default_args,
    model_args,
    parallel_args,
)
from shardcheck.systems.megatron.layout import run_for

_ACTIVATIONS = {
    "swiglu": "torch.nn.functional.silu",
    "squared_relu": "megatron.core.activations.squared_relu",
    "quick_geglu": "megatron.core.fusions.fused_bias_geglu.quick_gelu",
    "openai_gelu": "megatron.core.activations.fast_gelu",
}


def common_state(side: Side, ckpt_format: str) -> dict[str, Any]:
    import torch

    settings = side.form.settings
    run, args = run_for(side.model, settings), default_args() | model_args(side.model)
    args |= parallel_args(side.model, settings) | {"ckpt_format": ckpt_format}
    args |= {
        "params_dtype": f"torch.{side.model.config['dtype']}",
        "use_dist_ckpt": ckpt_format != "torch",
        "world_size": run.world,
        "batch_parallel_size": run.ranks_per_stage // run.tp,
        "tensor_parallel_num_weight_shards": run.tp,
        "expert_tensor_parallel_num_weight_shards": run.etp,
        "data_parallel_size": run.ranks_per_stage // run.tp,
        "transformer_pipeline_model_parallel_size": run.pp,
        "encoder_num_layers": args["num_layers"],
        "encoder_seq_length": args["seq_length"],
    }
    if is_old := settings.get("layout", "common-pt") == "common-pt":
        args |= {old: args[name] for old, name in OLD_NAMES.items()}
    dtypes = {name: text for name, text in args.items() if name.endswith("dtype") and "torch." in str(text)}
    args |= {name: getattr(torch, text.removeprefix("torch.")) for name, text in dtypes.items()}
    return {"args": Namespace(**args), "checkpoint_version": 3.0 if is_old else 3.1, "iteration": ITERATION}


def run_config(args: Mapping[str, Any]) -> bytes:
    """Its table `model`, with the arguments that are fields of a model's config, and the format."""
    fields = {IN_CONFIG.get(name, name): value for name, value in args.items()}
    activation = next((name for flag, name in _ACTIVATIONS.items() if args[flag]), "torch._C._nn.gelu")
    provider = "mla_provider.MLA" if args["multi_latent_attention"] else "gpt_provider.GPT"
    idle = {name for name in default_args().keys() - config_fields() if not name.startswith("yarn_")}
    model = {name: value for name, value in fields.items() if name not in idle}
    model |= {
        "_target_": f"megatron.bridge.models.{provider}ModelProvider",
        "activation_func": _named(args.get("activation_func", activation)),
        "gated_linear_unit": any(map(args.get, ("swiglu", "quick_geglu", "gated_linear_unit"))),
        "share_embeddings_and_output_weights": not args["untie_embeddings_and_output_weights"],
        "should_pad_vocab": True,
    }
    if args["position_embedding_type"] == "yarn":
        model |= {
            f"yarn_{name}": args[name] for name in ("rotary_scaling_factor", "mscale", "mscale_all_dim")
        }
    model |= {name: _named(value) for name, value in model.items() if type(value).__name__ == "dtype"}
    return yaml.safe_dump({"checkpoint": {"ckpt_format": args["ckpt_format"]}, "model": model}).encode()


def _named(value: object) -> dict[str, Any]:
    return {"_call_": False, "_target_": str(value)}
