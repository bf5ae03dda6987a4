"""Converters from a Hugging Face folder to another, each with one mistake in its weights or its settings."""

import json
import re
from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np
from safetensors.numpy import load_file, save_file


@dataclass(frozen=True)
class Bug:
    name: str
    model: str
    # Changes the tensors and the config in place.
    mistake: Any
    # What a true cause says, and what a true place says where that is all that is found.
    cause: str
    place: str = "(?!)"
    # The setting whose case shows it, if the model's own case does not.
    setting: str | None = None

    def convert_model(self, request):
        files = sorted(request.checkpoint.glob("*.safetensors"))
        tensors = {name: array for file in files for name, array in load_file(file).items()}
        config = json.loads((request.checkpoint / "config.json").read_text())
        self.mistake(tensors, config)
        save_file(
            {n: np.ascontiguousarray(a) for n, a in tensors.items()}, request.output / "model.safetensors"
        )
        (request.output / "config.json").write_text(json.dumps(config))


def each(pattern, change):
    def mistake(tensors, config):
        names = [name for name in tensors if re.search(pattern, name)]
        assert names, pattern
        tensors.update({name: change(tensors[name]) for name in names})

    return mistake


def swap(one, other):
    def mistake(tensors, config):
        names = [name for name in tensors if one in name]
        assert names, one
        for name in names:
            partner = name.replace(one, other)
            tensors[name], tensors[partner] = tensors[partner], tensors[name]

    return mistake


def copy(source, target):
    def mistake(tensors, config):
        tensors.update({n.replace(source, target): a for n, a in tensors.items() if source in n})

    return mistake


def sorted_as_text(word, count):
    def mistake(tensors, config):
        places = {number: place for place, number in enumerate(sorted(map(str, range(count))))}
        renamed = {
            re.sub(rf"(?<={word}\.)\d+", lambda n: str(places[n[0]]), n): a for n, a in tensors.items()
        }
        tensors.update(renamed)

    return mistake


def permuted(pattern):
    """As for Meta's checkpoints."""

    def mistake(tensors, config):
        half = config["head_dim"] // 2
        each(pattern, lambda w: w.reshape(-1, 2, half, *w.shape[1:]).swapaxes(1, 2).reshape(w.shape))(
            tensors, config
        )

    return mistake


def heads_dealt(tensors, config):
    """Query head i then meets KV head i modulo their count."""
    order = np.arange(config["num_attention_heads"]).reshape(-1, config["num_key_value_heads"]).T.ravel()
    rows = np.arange(len(order) * config["head_dim"]).reshape(len(order), -1)[order].ravel()
    each("q_proj", lambda w: w[rows])(tensors, config)
    each("o_proj.weight", lambda w: w[:, rows])(tensors, config)


def qkv_by_head(tensors, config):
    def regrouped(w):
        return w.reshape(*w.shape[:-1], 3, config["n_head"], -1).swapaxes(-2, -3).reshape(w.shape)

    each("c_attn", regrouped)(tensors, config)


def sets(**values):
    def mistake(tensors, config):
        config.update(values)
        if "rope_theta" in values and "rope_parameters" in config:
            config["rope_parameters"]["rope_theta"] = values["rope_theta"]

    return mistake


def drops(*keys):
    def mistake(tensors, config):
        for key in keys:
            del config[key]

    return mistake


def both(*mistakes):
    return lambda tensors, config: [mistake(tensors, config) for mistake in mistakes]


def untruncated(tensors, config):
    del config["rope_scaling"]["truncate"]


def last_row_zero(w):
    return np.concatenate([w[:-1], w[-1:] * 0])


def halves_swapped(w, axis=0):
    return np.roll(w, w.shape[axis] // 2, axis)


ATTENTION, MLP, OUTSIDE = "is in the attention$", "is in the MLP$", "embedding, a norm or the head"
ROTARY = "q and k have the other rotary order"
# Only built-in models, which need no transformers.
WEIGHT_BUGS = [
    Bug("gate-up-swapped", "llama", swap("gate_proj", "up_proj"), "^gate and up are swapped$", MLP),
    Bug("rotary-permuted", "llama", permuted("[qk]_proj"), ROTARY, ATTENTION),
    Bug("only-q-permuted", "llama", permuted("q_proj"), "q has the other rotary order", ATTENTION),
    Bug("norms-plus-one", "llama", each("norm", lambda w: w + 1), "^norms are 1 too large$"),
    Bug("k-v-swapped", "llama", swap("k_proj", "v_proj"), "^k and v are swapped$", ATTENTION),
    Bug("o-transposed", "llama-square", each("o_proj", np.transpose), "`o_proj` is transposed", ATTENTION),
    Bug("head-tied", "llama", copy("model.embed_tokens", "lm_head"), "head is the embedding", OUTSIDE),
    Bug(
        "norms-swapped",
        "llama",
        swap("input_layernorm", "post_attention_layernorm"),
        "layernorm` are swapped",
    ),
    Bug("layers-as-text", "llama-deep", sorted_as_text("layers", 12), "layers are sorted as text"),
    Bug("heads-dealt", "llama", heads_dealt, "KV heads in turn", ATTENTION),
    Bug("last-row-lost", "llama", each("lm_head", last_row_zero), OUTSIDE),
    Bug("bfloat16", "llama", each("", lambda w: w.astype(ml_dtypes.bfloat16).astype(w.dtype)), "bfloat16"),
    Bug("qkv-bias-dropped", "qwen2", each("bias", np.zeros_like), "biases are dropped", ATTENTION),
    Bug("bias-not-permuted", "qwen2", permuted(r"[qk]_proj\.weight"), ROTARY, ATTENTION),
    Bug("v-bias-dropped", "qwen2", each("v_proj.bias", np.zeros_like), "`v_proj.bias` is dropped", ATTENTION),
    Bug("qk-norms-not-loaded", "qwen3", each("[qk]_norm", np.ones_like), "left at 1", ATTENTION),
    Bug("one-v-shuffled", "qwen3", each(r"\.2\..*v_proj", halves_swapped), "is in layer 2's attention"),
    Bug("one-mlp-swapped", "qwen3", swap("1.mlp.gate", "1.mlp.up"), "swapped, in layer 1$", "layer 1's MLP"),
    Bug("final-norm-skipped", "qwen3", each("model.norm", np.ones_like), "`norm` is left at 1", OUTSIDE),
    Bug("w1-w3-swapped", "mixtral", swap("w1", "w3"), "^gate and up are swapped$", MLP),
    Bug(
        "two-experts-swapped", "mixtral", swap("experts.1.", "experts.2."), "experts 1 and 2 are swapped", MLP
    ),
    Bug("one-expert-lost", "mixtral", each(r"layers\.1\..*experts\.3\.w2", np.zeros_like), "layer 1's MLP"),
    Bug(
        "first-experts-swapped",
        "qwen3-moe",
        swap("experts.0.", "experts.1."),
        "experts 0 and 1 are swapped",
        MLP,
    ),
    Bug(
        "score-bias-dropped",
        "deepseek-v3",
        each("e_score", np.zeros_like),
        "correction_bias` is dropped",
        MLP,
    ),
    Bug(
        "shared-gate-up-swapped",
        "deepseek-v3",
        swap("shared_experts.gate", "shared_experts.up"),
        "gate and up are swapped in .*shared_experts",
        "the MLP of",
    ),
    Bug("kv-up-halves", "deepseek-v3", each("kv_b_proj", halves_swapped), ATTENTION),
    Bug("sinks-dropped", "gpt-oss", each("sinks", np.zeros_like), "`sinks` is dropped", ATTENTION),
    Bug(
        "gate-up-not-interleaved",
        "gpt-oss",
        each("gate_up", lambda w: np.concatenate([w[..., ::2], w[..., 1::2]], -1)),
        "gate and up are fused in another order",
        MLP,
    ),
    Bug(
        "down-transposed",
        "gpt-oss-square",
        each("down_proj$", lambda w: w.mT),
        "`down_proj` is transposed",
        MLP,
    ),
]
OTHER_BUGS = [
    Bug("gemma-norms", "gemma2", each("norm", lambda w: w + 1), "^norms are 1 too large$"),
    Bug(
        "gemma-norm-names", "gemma2", swap("post_attention_l", "pre_feedforward_l"), "layernorm` are swapped"
    ),
    Bug("conv1d-transposed", "gpt2", each("attn.c_proj.weight", np.transpose), "`c_proj` is transposed in"),
    Bug("qkv-by-head", "gpt2", qkv_by_head, "q, k and v are fused in another order", ATTENTION),
    Bug("positions-shifted", "gpt2", each("wpe", lambda w: np.roll(w, 2, 0)), OUTSIDE),
    Bug("phi3-gate-up", "phi3", each("gate_up", halves_swapped), "^gate and up are swapped$", MLP),
    Bug("mamba-decay", "mamba", each("A_log", lambda w: -np.exp(w)), "is in the mixer$"),
    Bug("base-dropped", "llama", drops("rope_theta"), "ignores `rope_theta`"),
    Bug("base-misread", "llama", sets(rope_theta=123.0), "`rope_theta` were 123"),
    Bug("base-fixed", "llama", sets(rope_theta=500.0), "ignores `rope_theta`", setting="rope_theta"),
    Bug("epsilon-dropped", "llama", drops("rms_norm_eps"), "ignores `rms_norm_eps`"),
    Bug("gelu", "llama", sets(hidden_act="gelu"), "ignores `hidden_act`"),
    Bug(
        "no-llama3", "llama", sets(rope_scaling=None), "ignores `rope_scaling`", setting="rope_scaling.llama3"
    ),
    Bug("two-settings", "llama", drops("rope_theta", "rms_norm_eps"), "(?=.*`rope_theta`).*`rms_norm_eps`"),
    Bug(
        "no-window",
        "mixtral",
        sets(sliding_window=None),
        "ignores `sliding_window`$",
        setting="sliding_window",
    ),
    Bug("one-expert-chosen", "mixtral", sets(num_experts_per_tok=1), "`num_experts_per_tok` were 1"),
    Bug("not-normalised", "qwen3-moe", sets(norm_topk_prob=False), "ignores `norm_topk_prob`"),
    Bug("routed-scale", "deepseek-v3", sets(routed_scaling_factor=1.0), "ignores `routed_scaling_factor`"),
    Bug("mla-rotary", "deepseek-v3", sets(rope_interleave=False), "`rope_interleave`"),
    Bug("yarn-truncated", "gpt-oss", untruncated, "ignores `truncate`"),
    Bug("window-off-by-one", "gpt-oss", sets(sliding_window=12), "`sliding_window` were 12"),
    Bug("gemma-window", "gemma2", sets(sliding_window=4096), "ignores `sliding_window`$"),
    Bug("no-attention-cap", "gemma2", sets(attn_logit_softcapping=None), "ignores `attn_logit_softcapping`$"),
    Bug("no-final-cap", "gemma2", sets(final_logit_softcapping=None), "ignores `final_logit_softcapping`$"),
    Bug("query-scalar", "gemma2", sets(query_pre_attn_scalar=256), "ignores `query_pre_attn_scalar`"),
    Bug(
        "all-layers-slide",
        "gemma2",
        lambda _, config: config.update(layer_types=["sliding_attention"] * config["num_hidden_layers"]),
        "`layer_types`",
    ),
    Bug("mamba-epsilon", "mamba", sets(layer_norm_epsilon=1e-6), "ignores `layer_norm_epsilon`"),
    Bug(
        "weight-and-setting",
        "llama",
        both(swap("gate_", "up_"), drops("rope_theta")),
        "(?=.*theta).*gate and up",
    ),
]
