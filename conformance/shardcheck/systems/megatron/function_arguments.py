"""The arguments that make Megatron compute what a config describes, where no tensor's shape shows it."""

import math
from collections.abc import Mapping
from typing import Any, TypeAlias

from shardcheck.models.configs import Config
from shardcheck.models.roles import Roles
from shardcheck.models.settings import in_effect

# As `text_settings` gives them.
Settings: TypeAlias = Mapping[str, Any]

_SAME_ACTIVATION = {"swish": "silu", "gelu_new": "gelu_pytorch_tanh", "gelu_fast": "gelu_pytorch_tanh"}
# megatron-core has no argument for these. Classes built on it call theirs as the config does.
OF_OTHER_CLASSES = ("final_logit_softcapping", "residual_multiplier", "clip_qkv")


def function_args(roles: Roles, config: Settings, head_size: int) -> dict[str, Any]:
    keys = ("rms_norm_eps", "layer_norm_epsilon", "norm_eps")
    return {
        "layernorm_epsilon": next((config[key] for key in keys if key in config), None),
        "layernorm_zero_centered_gamma": roles.conventions.norm_offset == 1,
        "attn_logit_softcapping": config.get("attn_logit_softcapping"),
        **{key: config[key] for key in OF_OTHER_CLASSES if config.get(key) not in (None, 1)},
        **_activation(roles, config),
        **_multipliers(config, head_size),
        **_positions(roles, config),
        **_window(config),
        **(_routing(roles, config) if roles.expert_count else {}),
    }


def yarn_gain(factor: float, weight: float) -> float:
    return 1 + 0.1 * weight * math.log(max(factor, 1))


def text_settings(config: Config) -> Settings:
    """Those of the text model. Where each kind of layer has its own RoPE, with that of full attention."""
    pairs = sorted(in_effect(config).items(), key=lambda pair: pair[0].startswith("text_config."))
    return {key.removeprefix("text_config.").removeprefix("full_attention."): value for key, value in pairs}


def _activation(roles: Roles, config: Settings) -> dict[str, Any]:
    keys = ("hidden_activation", "hidden_act", "mlp_hidden_act")
    name = next(filter(None, map(config.get, keys)), "silu")
    name = _SAME_ACTIVATION.get(name, name)
    is_gated = any("gate" in one.played or "expert_gate" in [*one.experts, {}][0] for one in roles.layers)
    if config.get("model_type") == "gpt_oss":
        limit = config.get("swiglu_limit", 7.0)
        return {"quick_geglu": True, "glu_linear_offset": 1.0, "activation_func_clamp_value": limit}
    if (name, is_gated) == ("silu", True):
        return {"swiglu": True}
    flag = {"relu2": "squared_relu", "gelu_pytorch_tanh": "openai_gelu"}.get(name)
    chosen = {flag: True} if flag else {} if name == "gelu" else {"activation_func": name}
    return chosen | ({"gated_linear_unit": True} if is_gated else {})


def _multipliers(config: Settings, head_size: int) -> dict[str, Any]:
    scalar, found = config.get("query_pre_attn_scalar"), dict[str, Any]()
    if scale := config.get("attention_multiplier") or (scalar and scalar**-0.5):
        found["softmax_scale"] = scale
    inputs, outputs = config.get("embedding_multiplier", 1), 1 / (config.get("logits_scaling") or 1)
    if (inputs, outputs) != (1, 1):
        found |= {"use_mup": True, "mup_embedding_mult": inputs, "mup_output_mult": outputs}
        found.setdefault("softmax_scale", head_size**-0.5)
    return found


def _positions(roles: Roles, config: Settings) -> dict[str, Any]:
    is_latent = any("kv_down" in layer.played for layer in roles.layers)
    kind, factor = config.get("rope_type", "default"), config.get("factor") or 1.0
    found = {
        "position_embedding_type": "rope" if "rope_theta" in config else "none",
        "rotary_base": config.get("rope_theta", 10000),
        "rotary_percent": config.get("partial_rotary_factor", 1.0),
        "rotary_interleaved": roles.conventions.rotary == "neighbours" and not is_latent,
        "rope_type": ("yarn" if kind == "yarn" else "rope") if is_latent else None,
    }
    turns = config.get("no_rope_layers") or ()
    if config.get("model_type") in ("exaone4", "exaone_moe") and config.get("sliding_window"):
        turns = [each == "sliding_attention" for each in config["layer_types"]]
    if not all(turns):
        found["no_rope_freq"] = [int(not each) for each in turns[: len(roles.layers)]]
    local = config.get("sliding_attention.rope_theta")
    if local and (local, factor) != (found["rotary_base"], 1):
        # As Megatron-Bridge's Gemma 3 has them.
        return found | {"rotary_base": (local, found["rotary_base"]), "rope_scaling_factor": factor}
    if kind == "linear":
        return found | {"rotary_seq_len_interpolation_factor": factor}
    if kind == "llama3":
        return found | {"use_rope_scaling": True, "rope_scaling_factor": factor}
    return found | _yarn(config, factor, is_latent) if kind == "yarn" else found


def _yarn(rope: Settings, factor: float, is_latent: bool) -> dict[str, Any]:
    weights = rope.get("mscale") or 0.0, rope.get("mscale_all_dim") or 0.0
    own, shared = (yarn_gain(factor, each) for each in (weights if all(weights) else (1, 0)))
    # Only MLA scales the scores by the second. The first is then whatever gives the config's gain.
    second = weights[1] * is_latent
    gain = (rope.get("attention_factor") or own / shared) * yarn_gain(factor, second)
    first = round((gain - 1) / (0.1 * math.log(factor)), 12) if factor > 1 else 1.0
    prefix = "" if is_latent else "yarn_"
    keys = ("original_max_position_embeddings", "beta_fast", "beta_slow")
    found = {prefix + key: rope.get(key) for key in keys}
    found |= {"rotary_scaling_factor": factor, "mscale": first, "mscale_all_dim": second}
    rounds = {"yarn_correction_range_round_to_int": rope.get("truncate", True)}
    return found if is_latent else found | rounds | {"position_embedding_type": "yarn"}


def _window(config: Settings) -> dict[str, Any]:
    slides = [int(kind == "sliding_attention") for kind in config.get("layer_types") or ["sliding_attention"]]
    if not (any(slides) and (window := config.get("sliding_window"))):
        return {}
    # Megatron does not count the token itself.
    return {"window_size": (window - 1, 0), "window_attn_skip_freq": None if all(slides) else slides}


def _routing(roles: Roles, config: Settings) -> dict[str, Any]:
    has_bias = any("score_bias" in layer.played for layer in roles.layers)
    is_grouped = config.get("topk_method") != "greedy" and config.get("n_group") != config.get("topk_group")
    return {
        "moe_router_topk": config.get("num_experts_per_tok"),
        "moe_router_topk_scaling_factor": config.get(
            "routed_scaling_factor", config.get("router_scaling_factor")
        ),
        "moe_router_score_function": "sigmoid" if has_bias else "softmax",
        "moe_router_pre_softmax": not has_bias and not config.get("norm_topk_prob", True),
        "moe_router_num_groups": config.get("n_group") if is_grouped else None,
        "moe_router_group_topk": config.get("topk_group") if is_grouped else None,
    }
