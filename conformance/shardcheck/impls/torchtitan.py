"""torchtitan's state-dict adapters: `from_hf` into its own model, and `to_hf` of what that then holds."""

from dataclasses import replace
from importlib.metadata import version
from typing import Any

import torch
from torch.distributed import pipelining
from torchtitan.config.parallelism import ParallelismConfig
from torchtitan.models.common import ComplexRoPE, CosSinRoPE
from torchtitan.models.common.config_utils import make_gqa_config
from torchtitan.models.llama3 import flavors as llama
from torchtitan.models.llama3.state_dict_adapter import Llama3StateDictAdapter
from torchtitan.models.qwen3 import flavors as qwen
from torchtitan.models.qwen3.state_dict_adapter import Qwen3StateDictAdapter

from shardcheck.contract.errors import Unsupported, refusing
from shardcheck.kit.models import ModelRequest
from shardcheck.kit.outputs import read_output
from shardcheck.models.configs import Config
from shardcheck.models.settings import in_effect

_CONTEXT = 64
# The adapters import torchtitan's pipeline runtime, which wants these of a later torch. None is called.
for _name in ("analyze_pipeline_activation_liveness", "PipelineStageInfo"):
    vars(pipelining).setdefault(_name, None)


class RoundTrip:
    name = "torchtitan"
    version = version("torchtitan")
    reads, writes = "hf", "hf"
    models = ("llama", "qwen3", "qwen3-moe")

    def convert_model(self, request: ModelRequest) -> Any:
        with refusing(FileNotFoundError):
            tensors = read_output(request.checkpoint)
        model, adapter = loaded(request.config, tensors)
        return adapter.to_hf(model.state_dict())


def loaded(config: Config, tensors: dict[str, torch.Tensor]) -> tuple[Any, Any]:
    """Its model, and the adapter that filled it."""
    own = _model_config(config)
    is_llama = config["model_type"] == "llama"
    adapter = (Llama3StateDictAdapter if is_llama else Qwen3StateDictAdapter)(own, None)
    model, state = own.build(), adapter.from_hf(tensors)
    # A router's buffers are its own bookkeeping, which no adapter fills.
    kept = {name: buffer for name, buffer in model.named_buffers() if name in model.state_dict()}
    with refusing(RuntimeError):
        model.load_state_dict(kept | state, assign=True)
    return model, adapter


def _model_config(config: Config) -> Any:
    """torchtitan has only fixed sizes, so this is one of its own with the config's."""
    stated, width, vocabulary = in_effect(config), config["hidden_size"], config["vocab_size"]
    heads, head_size = config["num_attention_heads"], stated["head_dim"]
    if config.get("attention_bias") or config.get("mlp_bias"):
        raise Unsupported("torchtitan builds these models with no biases")
    sizes = {
        **{"n_layers": config["num_hidden_layers"], "dim": width, "n_heads": heads},
        **{"n_kv_heads": config["num_key_value_heads"], "attn_backend": "flex", "enable_sp": False},
    }
    rope = {"dim": head_size, "max_context_length": _CONTEXT, "theta": stated["rope_theta"]}
    flavors = llama if config["model_type"] == "llama" else qwen
    if flavors is llama:
        turning = ComplexRoPE.Config(**rope)
        layers = llama._build_llama3_layers(**sizes, hidden_dim=config["intermediate_size"], rope=turning)
        # That builder takes the heads to add up to the width.
        attention = make_gqa_config(
            **{key: sizes[key] for key in ("dim", "n_heads", "n_kv_heads", "enable_sp")},
            **{"head_dim": head_size, "rope": turning, "wqkv_param_init": {}, "wo_param_init": {}},
            inner_attention=layers[0].attention.inner_attention,
        )
        layers = [replace(layer, attention=attention) for layer in layers]
    elif config["model_type"] == "qwen3":
        layers = qwen._build_qwen3_layers(
            **sizes,
            head_dim=head_size,
            hidden_dim=config["intermediate_size"],
            rope=CosSinRoPE.Config(**rope),
        )
    elif config.get("mlp_only_layers") or config.get("decoder_sparse_step", 1) != 1:
        raise Unsupported("every layer of torchtitan's Qwen3-MoE has experts")
    else:
        layers = qwen._build_qwen3_moe_layers(
            **sizes,
            head_dim=head_size,
            moe_hidden_dim=config["moe_intermediate_size"],
            num_experts=config["num_experts"],
            top_k=config["num_experts_per_tok"],
            rope=CosSinRoPE.Config(**rope),
            enable_ep=False,
        )
    base = flavors.build_model_config("debugmodel", parallelism=ParallelismConfig(), seq_len=_CONTEXT)
    return replace(
        base,
        dim=width,
        vocab_size=vocabulary,
        layers=layers,
        enable_weight_tying=config["tie_word_embeddings"],
        tok_embeddings=replace(base.tok_embeddings, num_embeddings=vocabulary, embedding_dim=width),
        norm=replace(base.norm, normalized_shape=width),
        lm_head=replace(base.lm_head, in_features=width, out_features=vocabulary),
    )
