"""Architectures that bring no cases. transformers lists their tensors, and these tables give the roles.

Whatever a model has of a table counts, so no row needs a condition.
"""

from dataclasses import replace
from typing import Any

from shardcheck.models.architecture import Architecture
from shardcheck.models.architectures import deepseek_v3, gemma3, llama, mixtral, qwen3_next, qwen3_vl
from shardcheck.models.architectures.blocks import (
    NORMS,
    QK_NORMS,
    attention,
    decoder,
    gated_mlp,
    routed_experts,
)
from shardcheck.models.roles import Conventions
from shardcheck.models.tables import Table, experts, layers, module, tensor, under

_PLAIN, _CENTRED, _NEIGHBOURS = Conventions(), Conventions(norm_offset=1), Conventions(rotary="neighbours")
_MLP = under("mlp", *gated_mlp())
_WIDE_NORMS = under("self_attn", module("q_norm", "wide_q_norm"), module("k_norm", "wide_k_norm"))
_FUSED_MLP = under("mlp", module("gate_up_proj", "gate_up"), module("down_proj", "down"))
_GLM4 = decoder(
    attention(),
    _FUSED_MLP,
    *NORMS,
    module("post_self_attn_layernorm", "attention_output_norm"),
    module("post_mlp_layernorm", "mlp_output_norm"),
)
_HYPERCLOVAX = decoder(
    attention(),
    _MLP,
    *NORMS,
    module("post_norm1", "attention_output_norm"),
    module("post_norm2", "mlp_output_norm"),
)
_PHI3 = decoder(module("self_attn.qkv_proj", "qkv"), module("self_attn.o_proj", "o"), _FUSED_MLP, *NORMS)


def _sparse(router: str, bias: str, shared: str) -> Table:
    rows = module(router, "router"), tensor(bias, "score_bias"), under(shared, *gated_mlp("shared_"))
    return decoder(attention(*QK_NORMS), _MLP, under("mlp", routed_experts(), *rows), *NORMS)


_OLMOE = decoder(attention(), _WIDE_NORMS, under("mlp", routed_experts(), module("gate", "router")), *NORMS)
_MINIMAX = (
    *mixtral.TENSORS,
    layers("model.layers", _WIDE_NORMS, tensor("block_sparse_moe.e_score_correction_bias", "score_bias")),
)
_QWEN2_MOE = decoder(attention(), *qwen3_next.MLP, *NORMS)
_DELTA_INPUTS = module("in_proj_qkv", "delta_qkv"), *(module(f"in_proj_{p}", f"delta_{p}") for p in "zba")
_QWEN3_5 = qwen3_next.with_projections(*_DELTA_INPUTS)
# Each layer has one norm, and one of four kinds of mixer.
_NEMOTRON_H = (
    module("backbone.embeddings", "embedding"),
    layers(
        "backbone.layers",
        module("norm", "attention_norm"),
        under(
            "mixer",
            *(tensor(name, f"mamba_{name.lower()}") for name in ("dt_bias", "A_log", "D")),
            *(module(name, f"mamba_{name}") for name in ("conv1d", "in_proj", "norm", "out_proj")),
            *(module(f"{role}_proj", role) for role in ("q", "k", "v", "o", "up", "down")),
            experts("experts", *gated_mlp("expert_")[1:]),
            module("gate", "router"),
            tensor("gate.e_score_correction_bias", "score_bias"),
            under("shared_experts", *gated_mlp("shared_")[1:]),
        ),
    ),
    module("backbone.norm_f", "norm"),
    module("lm_head", "head"),
)


def _relative(
    kind: str, tensors: Table, conventions: Conventions = _PLAIN, **systems: dict[str, Any]
) -> Architecture:
    return Architecture(kind, tensors, {"model_type": kind}, conventions=conventions, systems=systems)


_EVERY_STAGE = {"ends_on_every_stage": True}
_ONLY_VLLM = {"is_unknown": True}
_AS_DEEPSEEK = dict(deepseek_v3.DEEPSEEK_V3.systems["vllm"])
_QWEN3_5_IN_VLLM = {
    "embedding_on_every_stage": True,
    "copies_shared_experts": True,
    "experts_hold_router": True,
}
_NEMOTRON_H_IN_VLLM = {
    **_EVERY_STAGE,
    "final_norm": "norm_f",
    "router_dtype": "float32",
    "can_tie": False,
    "copies_shared_experts": True,
    "needs_experts_on_every_stage": True,
    "renames": {"backbone.": "model.", ".A_log": ".A"},
}
_BESIDE_A_TOWER = {"prefix": "language_model."}
RELATIVES = (
    _relative("mistral", llama.TENSORS, vllm={}),
    _relative("ministral3", llama.TENSORS, vllm={}),
    _relative("granite", llama.TENSORS, vllm={}),
    _relative(
        "granite_swa",
        decoder(tensor("self_attn.sinks", "sinks"), attention(), _MLP, *NORMS),
        megatron=_ONLY_VLLM,
        vllm={},
    ),
    _relative("hyperclovax", _HYPERCLOVAX, megatron=_ONLY_VLLM, vllm={}),
    _relative("ernie4_5", llama.TENSORS, _NEIGHBOURS, vllm={}),
    _relative("gemma", llama.TENSORS, _CENTRED, vllm=_EVERY_STAGE),
    _relative("gemma2", gemma3.TENSORS, _CENTRED, vllm={**_EVERY_STAGE, "has_head": False}),
    _relative("exaone4", gemma3.TENSORS, vllm={}),
    _relative("glm", _GLM4, _NEIGHBOURS),
    _relative("glm4", _GLM4, _NEIGHBOURS, megatron=_ONLY_VLLM, vllm={}),
    _relative("phi3", _PHI3, vllm={}),
    _relative("olmoe", _OLMOE, vllm=_EVERY_STAGE),
    _relative(
        "minimax_m2",
        _MINIMAX,
        megatron={"cuts_wide_norms": True},
        vllm={"cuts_wide_norms": True, "router_dtype": "float32"},
    ),
    _relative("qwen2_moe", _QWEN2_MOE, vllm=_EVERY_STAGE),
    _relative(
        "exaone_moe",
        _sparse("gate", "e_score_correction_bias", "shared_experts"),
        vllm={"experts_hold_router": True},
    ),
    _relative("hy_v3", _sparse("router.gate", "expert_bias", "shared_mlp")),
    _relative("deepseek_v2", deepseek_v3.TENSORS, vllm=_AS_DEEPSEEK),
    _relative("glm4_moe_lite", deepseek_v3.TENSORS, vllm={}),
    _relative("youtu", deepseek_v3.TENSORS),
    _relative("qwen3_5_text", _QWEN3_5, _CENTRED, vllm=_QWEN3_5_IN_VLLM),
    _relative("qwen3_5_moe_text", _QWEN3_5, _CENTRED, vllm=_QWEN3_5_IN_VLLM),
    *(
        replace(
            _relative(
                kind,
                qwen3_next.with_projections(*_DELTA_INPUTS, prefix="model.language_model"),
                _CENTRED,
                megatron=_ONLY_VLLM,
                vllm=_QWEN3_5_IN_VLLM | qwen3_vl.IN_VLLM,
            ),
            section="text_config",
            carried=qwen3_vl.QWEN3_VL.carried,
        )
        for kind in ("qwen3_5", "qwen3_5_moe")
    ),
    _relative("nemotron", llama.TENSORS, _CENTRED, megatron=_ONLY_VLLM, vllm={}),
    _relative("nemotron_h", _NEMOTRON_H, vllm=_NEMOTRON_H_IN_VLLM),
    replace(
        _relative(
            "mistral3",
            (under("language_model", *llama.TENSORS),),
            megatron=_BESIDE_A_TOWER,
            vllm=_BESIDE_A_TOWER,
        ),
        section="text_config",
        carried=("vision_tower.", "multi_modal_projector."),
    ),
)
