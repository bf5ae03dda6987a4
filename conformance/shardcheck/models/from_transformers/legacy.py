"""The keys that published configs carry and transformers 5 no longer writes. Many tools read only these."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from shardcheck.models.configs import Config


def _at(*way: str) -> Callable[[Config], Any]:
    return lambda config: _at(*way[1:])(config[way[0]]) if way[1:] else config[way[0]]


def _flags(key: str, kind: str) -> Callable[[Config], list[int]]:
    return lambda config: [int(each == kind) for each in config[key]]


def _numbers(kind: str, first: int = 0) -> Callable[[Config], list[int]]:
    return lambda config: [n for n, each in enumerate(config["layer_types"], first) if each == kind]


def _scaling(config: Config) -> Any:
    rope = config["rope_parameters"]
    if rope["rope_type"] == "default":
        return None
    old = {} if rope["rope_type"] == "llama3" else {"type": rope["rope_type"]}
    return old | {key: value for key, value in rope.items() if key not in _ROPE}


def _head_size(config: Config) -> int:
    return int(config.get("head_dim") or config["hidden_size"] // config["num_attention_heads"])


def _rotary_size(config: Config) -> int:
    return int(config["rope_parameters"]["partial_rotary_factor"] * _head_size(config))


def _dense_layers(config: Config) -> int:
    return int(config["mlp_layer_types"].count("dense"))


def _global_head_size(config: Config) -> int:
    return int(max(layer["head_dim"] for layer in config["per_layer_config"].values()))


_ROPE = {key: _at("rope_parameters", key) for key in ("rope_theta", "partial_rotary_factor")}
_FULL, _SLIDING = (_at("rope_parameters", f"{kind}_attention", "rope_theta") for kind in ("full", "sliding"))
_SIGMOID = {"scoring_func": "sigmoid", "topk_method": "noaux_tc", "moe_layer_freq": 1}
_EXPERTS = {"num_experts": _at("num_local_experts")}
_GEMMA3 = {"rope_theta": _FULL, "rope_local_base_freq": _SLIDING}
# For each model type, its old keys beside those of RoPE. Each has a constant, or a function of the config.
_OLD_KEYS: dict[str, Mapping[str, Any]] = {
    "afmoe": {"route_norm": True, "score_func": "sigmoid"},
    "apertus": {"mlp_bias": False, "post_norm": False, "qk_norm": True},
    "bamba": {"attn_rotary_emb": _rotary_size},
    "cohere2": {"rotary_pct": 1.0},
    "deepseek_v2": {"scoring_func": "softmax", "moe_layer_freq": 1},
    **dict.fromkeys(("deepseek_v3", "deepseek_v32", "dots1", "dots3_note_text", "glm_moe_dsa"), _SIGMOID),
    "exaone": {
        "num_layers": _at("num_hidden_layers"),
        "layer_norm_epsilon": _at("rms_norm_eps"),
        "activation_function": _at("hidden_act"),
    },
    "exaone4": {"head_dim": _head_size},
    "exaone_moe": {**_SIGMOID, "head_dim": _head_size, "is_moe_layer": _flags("mlp_layer_types", "sparse")},
    "falcon_h1": {"head_dim": _head_size},
    "flint": {"no_rope_layer_indices": _numbers("full_attention"), "score_function": "sigmoid"},
    **dict.fromkeys(("gemma3_text", "gemma3n_text"), _GEMMA3),
    "gemma4_text": {"global_head_dim": _global_head_size},
    "gemma4_unified_text": {"global_head_dim": _global_head_size, "hidden_size_per_layer_input": 0},
    "glm4_moe_lite": {"first_k_dense_replace": _dense_layers, "topk_method": "noaux_tc"},
    "gpt2": {"n_ctx": _at("n_positions")},
    "gpt_neox": {"rotary_pct": _ROPE["partial_rotary_factor"], "rotary_emb_base": _ROPE["rope_theta"]},
    "kimi_linear": {
        "rope_theta": 10000.0,
        "mla_use_nope": True,
        "first_k_dense_replace": _dense_layers,
        "linear_attn_config": lambda config: {
            "kda_layers": _numbers("linear_attention", first=1)(config),
            "full_attn_layers": _numbers("full_attention", first=1)(config),
            "head_dim": config["linear_head_dim"],
            "num_heads": config["linear_num_heads"],
            "short_conv_kernel_size": config["linear_conv_kernel_dim"],
        },
    },
    "lfm2": {"block_dim": _at("hidden_size"), "block_ff_dim": _at("intermediate_size")},
    "longcat_flash": {
        **{"attention_method": "MLA", "zero_expert_type": "identity"},
        **{"mla_scale_q_lora": True, "mla_scale_kv_lora": True},
    },
    "mamba2": {"intermediate_size": lambda config: config["expand"] * config["hidden_size"]},
    **dict.fromkeys(("mellum", "qwen3_moe"), _EXPERTS),
    "mimo_v2_flash": {
        **_SIGMOID,
        **{"add_swa_attention_sink_bias": True, "add_full_attention_sink_bias": False},
        **{f"swa_{key}": _at(key) for key in ("head_dim", "v_head_dim", "num_attention_heads")},
        **{"rope_theta": _FULL, "swa_rope_theta": _SLIDING, "n_shared_experts": None},
        "swa_num_key_value_heads": lambda config: 2 * config["num_key_value_heads"],
        "partial_rotary_factor": _at("rope_parameters", "full_attention", "partial_rotary_factor"),
        "hybrid_layer_pattern": _flags("layer_types", "sliding_attention"),
        "moe_layer_freq": _flags("mlp_layer_types", "sparse"),
        "sliding_window_size": lambda config: config["sliding_window"] - 1,
        "layernorm_epsilon": _at("rms_norm_eps"),
    },
    "minimax_m2": {
        **{"scoring_func": "sigmoid", "shared_intermediate_size": 0},
        "rotary_dim": _rotary_size,
    },
    "olmo3": {"rope_theta": _FULL},
    "solar_open": {"first_k_dense_replace": 0, "intermediate_size": _at("moe_intermediate_size")},
}


def with_legacy_keys(config: Config) -> dict[str, Any]:
    """`config` is as transformers 5 saves it."""
    old = {**_legacy_keys(config), **config}
    if config.get("model_type") == "granitemoehybrid":
        old["layer_types"] = ["mamba" if "linear" in kind else "attention" for kind in old["layer_types"]]
    return _with_text(old, with_legacy_keys)


def without_legacy_keys(config: Config) -> dict[str, Any]:
    """Leaves out each that only repeats a value."""
    repeated = _legacy_keys(config)
    kept = {key: value for key, value in config.items() if (key, value) not in repeated.items()}
    return _with_text(kept, without_legacy_keys)


def restored(config: Config, before: Config) -> dict[str, Any]:
    """With the legacy keys that `before` had. Changed RoPE is left as transformers 5 would save it."""
    had = before.keys() - without_legacy_keys(before).keys()
    if config.get("rope_parameters") != before.get("rope_parameters"):
        had = {key for key in had if "rope" not in key and "rotary" not in key}
    old = {key: value for key, value in _legacy_keys(config).items() if key in had}
    return _with_text({**old, **config}, lambda text: restored(text, before.get("text_config") or {}))


def _with_text(config: dict[str, Any], change: Callable[[Config], Config]) -> dict[str, Any]:
    text = config.get("text_config")
    return config | {"text_config": change(text)} if isinstance(text, Mapping) else config


def _legacy_keys(config: Config) -> dict[str, Any]:
    keys = {}
    for key, value in {
        **_ROPE,
        "rope_scaling": _scaling,
        **_OLD_KEYS.get(config.get("model_type", ""), {}),
    }.items():
        # A config in another spelling lacks what the key is made from.
        with suppress(KeyError, TypeError, ValueError):
            keys[key] = value(config) if callable(value) else value
    return keys
