"""What Megatron computes with a save's arguments, under a config's keys, and where that is another model."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple, TypeAlias

from shardcheck.contract.errors import Refusal
from shardcheck.models.model import Model
from shardcheck.models.settings.comparison import contradictions
from shardcheck.systems.megatron.arguments import (
    DELTA_SIZES,
    MAMBA_SIZES,
    OLD_NAMES,
    default_args,
    model_args,
)
from shardcheck.systems.megatron.function_arguments import OF_OTHER_CLASSES, text_settings, yarn_gain
from shardcheck.systems.megatron.hybrid import pattern_in, pattern_of

Args: TypeAlias = Mapping[str, Any]
Stated: TypeAlias = Iterator[tuple[str, Any]]

# `contradictions` takes None to mean that the config does not say.
_OFF = "off"
# Each argument with its key in a config. It counts only where the model has such a size.
_SIZES = {
    "hidden_size": "hidden_size",
    "num_attention_heads": "num_attention_heads",
    "kv_lora_rank": "kv_lora_rank",
    "qk_head_dim": "qk_nope_head_dim",
    "qk_pos_emb_head_dim": "qk_rope_head_dim",
    "v_head_dim": "v_head_dim",
    "num_experts": "num_experts",
    "moe_router_topk": "num_experts_per_tok",
    "moe_router_score_function": "scoring_func",
    "normalization": "normalization",
    **MAMBA_SIZES,
    **{name: name for name in DELTA_SIZES},
}
# Those that are off unless they are set, so that a release which lacks one most likely did without.
_SWITCHES = (
    *("add_bias_linear", "qk_layernorm", "multi_latent_attention", "attention_output_gate", "qk_l2_norm"),
    *("apply_residual_connection_post_layernorm", "attn_logit_softcapping", "experimental_attention_variant"),
    *("glu_linear_offset", "activation_func_clamp_value", "activation_func_tanh_clamp_scale"),
    *("activation_func_tanh_clamp_scale_linear", "enable_mhc_connections"),
)
_EXPERT_SWITCHES = (
    *("moe_router_enable_expert_bias", "moe_shared_expert_gate", "moe_apply_probs_on_input"),
    *("moe_expert_capacity_factor", "moe_expert_rank_capacity_factor", "moe_input_jitter_eps"),
    *("moe_router_force_load_balancing", "moe_router_force_biased", "moe_shortcut_connection"),
    *("moe_num_hash_layers", "moe_latent_size"),
)
# Their values are no difference, since `conventions` undoes them.
_UNDONE = (("layernorm_zero_centered_gamma", "apply_layernorm_1p"), ("rotary_interleaved",))
# Only some kinds of save have these, and the others cannot set them.
_OPTIONAL = (*OF_OTHER_CLASSES, "wide_residual", "heterogeneous_layers_config_path")
_ACTIVATIONS = {
    **dict.fromkeys(("fast_gelu", "openai_gelu"), "gelu_pytorch_tanh"),
    **{"squared_relu": "relu2", "erf_gelu": "gelu"},
}
# The config has the last word on these, since no argument gives them every value.
_FIXED = (
    *("rope_type", "low_freq_factor", "high_freq_factor", "original_max_position_embeddings", "truncate"),
    *("rope_interleave", "norm_topk_prob"),
)
# transformers gives MLA's two norms this epsilon, and Megatron that of all norms. No config and no argument
# makes them agree, so up to the second, which published models stay below, it is named and no difference.
_LATENT_EPSILON, _SLIGHT_EPSILON = 1e-6, 1e-4


class Checked(NamedTuple):
    # A sentence for each key of the config that the save contradicts.
    clashes: dict[str, str]
    # A phrase for whatever could not be held against it.
    unchecked: list[str]


def checked(model: Model, records: Sequence[Args], padded_vocab: int) -> Checked:
    """`records` are the save's accounts of its arguments, the fullest first. Raises `Refusal`."""
    if not records:
        return Checked({}, ["arguments, of which it saved none"])
    own, config = model_args(model), text_settings(model.config)
    full = default_args() | own
    wanted = _computed(full, own, full)[0]
    wanted |= {key: config[key] for key in _FIXED if config.get(key) is not None}
    wanted["hybrid_layer_pattern"] = pattern_of(model.roles())
    wanted["experimental_attention_variant"] = own.get("experimental_attention_variant", _OFF)
    wanted.setdefault("rope_local_base_freq", wanted.get("rope_theta"))
    wanted["num_hidden_layers"] = len(model.roles().layers)
    wanted["experts that score a group"] = 2 if own.get("moe_router_enable_expert_bias") else 1
    if wanted["factor"] == 1 and wanted["rope_type"] in ("yarn", "linear"):
        wanted["rope_type"] = "default"
    found = [_computed(args, own, full) for args in records]
    clashes: dict[str, str] = {}
    for stated, _ in reversed(found):
        clashes |= contradictions(stated, wanted)
    lacking = [name for name in found[0][1] if all(name in others for _, others in found)]
    vocabulary = model.roles().ends["embedding"].shape[0]
    if padded_vocab > vocabulary:
        if clash := _more_tokens(records[0], vocabulary, padded_vocab):
            clashes["vocab_size"] = f"{clash}, and the config says {vocabulary}"
        lacking += ["vocab_size"] * (records[0].get("vocab_size") is None)
    phrases = [*_phrases(lacking, records[0], own)]
    epsilon = next((stated["rms_norm_eps"] for stated, _ in found if "rms_norm_eps" in stated), None)
    if own["multi_latent_attention"] and epsilon not in (None, _LATENT_EPSILON):
        both = f"{epsilon} where transformers fixes {_LATENT_EPSILON}"
        if isinstance(epsilon, float) and epsilon <= _SLIGHT_EPSILON:
            phrases.append(f"epsilon of MLA's latent norms, which is {both}")
        else:
            clashes.setdefault("rms_norm_eps", f"it gives MLA's latent norms an epsilon of {both}")
    return Checked(clashes, phrases)


def _more_tokens(args: Args, vocabulary: int, padded: int) -> str | None:
    """Fewer are no fault: many configs count some padding."""
    if type(count := args.get("vocab_size")) is int:
        return f"it says that vocab_size is {count}" if count > vocabulary else None
    with suppress(KeyError, TypeError):
        multiple = args["make_vocab_size_divisible_by"] * args["tensor_model_parallel_size"]
        if padded - vocabulary >= multiple:
            return f"its {padded} rows, padded to a multiple of {multiple}, are for a larger vocab_size"
    return None


def _phrases(lacking: list[str], args: Args, own: Args) -> Iterator[str]:
    idle = [name for name in lacking if name in (*_SWITCHES, *_EXPERT_SWITCHES) and not own.get(name)]
    if names := [name for name in lacking if name not in idle] + _few(idle):
        yield f"{', '.join(names)}, which it did not save"
    if args.get("spec"):
        yield "own spec of the layers"
    if "swiglu" in args:
        known = {*default_args(), *own, *OLD_NAMES, *_OPTIONAL, "activation_func", "softmax_scale"}
        if unknown := sorted(name for name, value in args.items() if value and name not in known):
            yield f"{', '.join(_few(unknown))}, which megatron-core 0.21 does not have"


def _few(names: list[str]) -> list[str]:
    return names if len(names) < 5 else [*names[:3], f"{len(names) - 3} more"]


def _computed(args: Args, own: Args, full: Args) -> tuple[dict[str, Any], list[str]]:
    """What they say, and the arguments that they lack. `own` are the model's, and `full` has defaults too."""
    stated, lacking = dict[str, Any](), list[str]()
    switches = _SWITCHES + _EXPERT_SWITCHES * bool(own["num_experts"])
    keys = {name: key for name, key in _SIZES.items() if own.get(name)} | {name: name for name in switches}
    rules = _RULES + _EXPERT_RULES * bool(own["num_experts"])
    for rule in rules:
        try:
            for key, value in rule(args, full):
                stated[key] = value
        except KeyError as error:
            lacking.append(error.args[0])
        except (TypeError, ValueError, ArithmeticError, IndexError) as error:
            what = rule.__name__.strip("_").replace("_", " ")
            raise Refusal(
                f"its arguments for the {what} make no sense: {error}", "invalid_document"
            ) from error
    stated |= {key: args[name] or _OFF for name, key in keys.items() if name in args}
    stated |= {name: args.get(name) or _OFF for name in _OPTIONAL}
    lacking += [names[0] for names in _UNDONE if args.keys().isdisjoint(names)]
    return stated, [*dict.fromkeys(lacking + [name for name in keys if name not in args])]


def _layers(args: Args, own: Args) -> Stated:
    if pattern := pattern_in(args):
        yield "hybrid_layer_pattern", pattern.replace("|", "")
    else:
        yield "num_hidden_layers", args["num_layers"]
        variant = args.get("experimental_attention_variant", own["experimental_attention_variant"])
        yield "experimental_attention_variant", {"gated_delta_net": "gdn", None: _OFF}.get(variant, variant)


def _heads(args: Args, own: Args) -> Stated:
    if not own["multi_latent_attention"]:
        groups = args.get("group_query_attention", True) and args["num_query_groups"]
        yield "num_key_value_heads", groups or args["num_attention_heads"]
        yield "head_dim", args["kv_channels"] or args["hidden_size"] // args["num_attention_heads"]


def _head(args: Args, own: Args) -> Stated:
    yield "tie_word_embeddings", not args["untie_embeddings_and_output_weights"]


def _norms(args: Args, own: Args) -> Stated:
    values = [args[name] for name in ("layernorm_epsilon", "norm_epsilon") if name in args]
    # Releases differ in which of the two they read, so both must be right.
    values = values or [args["layernorm_epsilon"]]
    yield "rms_norm_eps", next((each for each in values if each != own["layernorm_epsilon"]), values[0])


def _activation(args: Args, own: Args) -> Stated:
    flags = {"squared_relu": "relu2", "quick_geglu": "quick_gelu", "swiglu": "silu"}
    if not (name := next((name for flag, name in flags.items() if args.get(flag)), None)):
        # Only a save that has `swiglu` says anything by having no flag set.
        name = (
            args.get("activation_func")
            or args["swiglu"]
            or "openai_" * bool(args.get("openai_gelu")) + "gelu"
        )
    name = str(name).rpartition(".")[2]
    yield "hidden_act", _ACTIVATIONS.get(name, name)
    yield "gated_linear_unit", any(map(args.get, ("swiglu", "quick_geglu", "gated_linear_unit")))


def _scores(args: Args, own: Args) -> Stated:
    is_latent, scale = own["multi_latent_attention"], args.get("softmax_scale")
    size = own["qk_head_dim"] + own["qk_pos_emb_head_dim"] if is_latent else own["kv_channels"]
    if not scale and args.get("use_mup"):
        scale = (args["mup_base_head_dim"] or 1) ** 0.5 / size ** args["mup_attn_scale_power"]
    gain = yarn_gain(args["rotary_scaling_factor"], args["mscale_all_dim"]) if is_latent else 1
    yield "attention_multiplier", (scale or size**-0.5) * gain**2
    yield "softmax_type", args["softmax_type"]


def _multipliers(args: Args, own: Args) -> Stated:
    inputs = outputs = 1.0
    if args["use_mup"]:
        inputs, outputs = args["mup_embedding_mult"], args["mup_output_mult"]
        if outputs == 1:
            outputs = (args["mup_base_hidden_size"] or args["hidden_size"]) / args["hidden_size"]
    yield from {"embedding_multiplier": float(inputs), "logits_scaling": 1 / outputs}.items()


def _rope_base(args: Args, own: Args) -> Stated:
    if own["position_embedding_type"] != "none":
        base = args["rotary_base"]
        local, base = base if isinstance(base, list | tuple) else (None, base)
        yield "rope_theta", base
        if local or isinstance(own["rotary_base"], tuple):
            yield "rope_local_base_freq", local or base


def _rope_share(args: Args, own: Args) -> Stated:
    if own["position_embedding_type"] != "none":
        size = own["qk_pos_emb_head_dim" if own["multi_latent_attention"] else "kv_channels"]
        # Its YaRN turns the whole head, whatever the argument says. `own` says what the model does.
        is_yarn = args is not own and args.get("position_embedding_type") == "yarn"
        yield "partial_rotary_factor", 1.0 if is_yarn else int(size * min(args["rotary_percent"], 1)) / size


def _rope_layers(args: Args, own: Args) -> Stated:
    skips, count = args["no_rope_freq"] or [], own["num_layers"]
    skips = [(n + 1) % skips == 0 for n in range(count)] if isinstance(skips, int) else skips
    yield "no_rope_layers", [int(not each) for each in skips] if any(skips) else _OFF


def _rope_scaling(args: Args, own: Args) -> Stated:
    is_latent, found = own["multi_latent_attention"], {"rope_type": "default", "factor": 1.0}
    kind = args["rope_type"] or "yarn" if is_latent else args["position_embedding_type"]
    if kind == "yarn":
        found |= _yarn(args, "" if is_latent else "yarn_")
    # Of text alone, multimodal RoPE is the plain one.
    elif kind not in ("rope", "mrope"):
        found["rope_type"] = kind
    elif isinstance(args.get("rotary_base"), list | tuple):
        found |= _linear(args["rope_scaling_factor"])
    elif not is_latent:
        found |= _linear(args.get("rotary_seq_len_interpolation_factor"))
        if args["use_rope_scaling"]:
            kind = "llama3" if found["factor"] == 1 else "llama3, and linear too"
            found = {"rope_type": kind, "factor": args.get("rope_scaling_factor", 8.0)}
            found |= {"low_freq_factor": 1, "high_freq_factor": 4, "original_max_position_embeddings": 8192}
    yield from (found | ({"rope_interleave": True} if is_latent else {})).items()


def _linear(factor: float | None) -> dict[str, Any]:
    return {} if factor in (None, 1) else {"rope_type": "linear", "factor": factor}


def _yarn(args: Args, prefix: str) -> dict[str, Any]:
    def value(name: str, default: Any = None) -> Any:
        found = args.get(prefix + name, args.get(name))
        return default if found is None else found

    if (factor := value("rotary_scaling_factor") or args["rotary_scaling_factor"]) == 1:
        return {}
    weights = value("mscale"), value("mscale_all_dim")
    first, second = (yarn_gain(factor, each) for each in ((1, 0) if None in weights else weights))
    length = args.get(f"{prefix}original_max_position_embeddings") or 4096
    return {
        **{"rope_type": "yarn", "factor": factor, "attention_factor": first / second},
        **{
            "original_max_position_embeddings": length,
            "truncate": value("correction_range_round_to_int", True),
        },
        **{"beta_fast": value("beta_fast", 32), "beta_slow": value("beta_slow", 1)},
    }


def _window(args: Args, own: Args) -> Stated:
    # Megatron-Bridge's Gemma 3 has one number, which counts the token itself, and a pattern of its own.
    size = args["window_size"] or (-1, 0)
    size = size if isinstance(size, int) else size[0] + 1
    slides = args.get("window_attn_skip_freq") or sum(args.get("interleaved_attn_pattern") or ())
    if isinstance(slides, int):
        slides = [not slides or (n + 1) % slides for n in range(own["num_layers"])]
    shows = any(slides) and 0 < size < (own["max_position_embeddings"] or size + 1)
    yield "sliding_window", size if shows else _OFF
    if shows:
        yield "layer_types", ["sliding_attention" if each else "full_attention" for each in slides]


def _expert_weights(args: Args, own: Args) -> Stated:
    yield "routed_scaling_factor", args["moe_router_topk_scaling_factor"] or 1.0
    is_softmax = args["moe_router_score_function"] == "softmax"
    yield "norm_topk_prob", not args["moe_router_pre_softmax"] if is_softmax else args["moe_router_topk"] > 1


def _expert_choice(args: Args, own: Args) -> Stated:
    groups, chosen = args["moe_router_num_groups"], args["moe_router_group_topk"]
    is_limited = bool(chosen) and chosen != groups
    yield from {
        "n_group": groups if is_limited else _OFF,
        "topk_group": chosen if is_limited else _OFF,
    }.items()
    if is_limited:
        yield "experts that score a group", args["moe_router_topk"] // chosen
    # The other kinds only add a loss.
    kinds = [kind for kind in ("sinkhorn", "quantile") if kind in str(args["moe_router_load_balancing_type"])]
    yield "moe_router_load_balancing_type", kinds[0] if kinds else "one that only adds a loss"


_Rules: TypeAlias = tuple[Callable[[Args, Args], Stated], ...]
_RULES: _Rules = (
    *(_layers, _heads, _head, _norms, _activation, _scores, _multipliers),
    *(_rope_base, _rope_share, _rope_layers, _rope_scaling, _window),
)
_EXPERT_RULES: _Rules = (_expert_weights, _expert_choice)
