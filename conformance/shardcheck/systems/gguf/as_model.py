"""llama.cpp's names for a decoder."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from shardcheck.checkpoints.reading import Reading
from shardcheck.checkpoints.tensors.checkpoint import Checkpoint
from shardcheck.contract.errors import Refusal
from shardcheck.models.catalogue import describe
from shardcheck.models.companions import with_companions
from shardcheck.models.model import Model
from shardcheck.models.quantisation import Scheme
from shardcheck.models.roles import Roles
from shardcheck.systems.gguf.reader import metadata_of, quantised_types
from shardcheck.tensors import views
from shardcheck.tensors.companions import Companion, Tied
from shardcheck.tensors.views import View

# From `model_type` to `general.architecture`.
_ARCHITECTURES = {
    "llama": "llama",
    "mixtral": "llama",
    "qwen2": "qwen2",
    "qwen3": "qwen3",
    "qwen3_moe": "qwen3moe",
}
_STATED = {
    "block_count": "num_hidden_layers",
    "embedding_length": "hidden_size",
    "feed_forward_length": "intermediate_size",
    "attention.head_count": "num_attention_heads",
    "attention.head_count_kv": "num_key_value_heads",
    "attention.key_length": "head_dim",
    "attention.layer_norm_rms_epsilon": "rms_norm_eps",
    "rope.freq_base": "rope_theta",
    "rope.scaling.factor": "factor",
    "expert_count": "num_experts",
    "expert_used_count": "num_experts_per_tok",
    "expert_feed_forward_length": "moe_intermediate_size",
}
_MODULES = {
    **{"embedding": "token_embd", "norm": "output_norm", "head": "output"},
    **{"attention_norm": "attn_norm", "o": "attn_output", "mlp_norm": "ffn_norm", "router": "ffn_gate_inp"},
    **{role: f"attn_{role}" for role in ("q", "k", "v", "q_norm", "k_norm")},
    **{role: f"ffn_{role}" for role in ("gate", "up", "down")},
    **{f"expert_{role}": f"ffn_{role}_exps" for role in ("gate", "up", "down")},
}
_EMBEDDING, _HEAD = "token_embd.weight", "output.weight"


def read(checkpoint: Checkpoint, model: Model) -> Reading:
    architecture, stated = _stated(checkpoint)
    if _ARCHITECTURES.get(kind := model.config["model_type"]) != architecture:
        raise Refusal(f"its architecture is {architecture}, and the config's is {kind}")
    if model.ties and _HEAD in checkpoint.tensors:
        # llama.cpp may quantise the two differently, so the head is compared by itself.
        model = describe({**model.config, "tie_word_embeddings": False})
    held = dict(_tensors(model.roles(), pairs_rotary=architecture == "llama"))
    schemes = {
        name: _scheme(kind, model.tensors[name].shape[-1])
        for stored, kind in quantised_types(checkpoint.extras).items()
        if stored in held
        for name in views.names_in(held[stored])
    }
    model = replace(model, schemes=schemes, stored_as={name: (each.codes,) for name, each in schemes.items()})
    return Reading("gguf", model, with_companions(model, held), stated=stated)


def config_of(checkpoint: Checkpoint) -> dict[str, Any]:
    """Enough of one to describe its tensors."""
    architecture, stated = _stated(checkpoint)
    kinds = [kind for kind, name in _ARCHITECTURES.items() if name == architecture]
    embedding = checkpoint.tensors.get(_EMBEDDING)
    return stated | {
        "model_type": kinds[-1 if stated.get("num_experts") else 0],
        "vocab_size": embedding and embedding.info.shape[0],
        "tie_word_embeddings": _HEAD not in checkpoint.tensors,
        "attention_bias": "blk.0.attn_output.bias" in checkpoint.tensors,
    }


def _stated(checkpoint: Checkpoint) -> tuple[str, dict[str, Any]]:
    metadata = metadata_of(checkpoint.extras)
    if (architecture := metadata.get("general.architecture")) not in [*_ARCHITECTURES.values()]:
        known = ", ".join(dict.fromkeys(_ARCHITECTURES.values()))
        hint = "for another, say how its names map with --statements"
        raise Refusal(f"general.architecture: {architecture!r} is not one of {known}; {hint}")
    keys: Mapping[str, str] = {f"{architecture}.{name}": key for name, key in _STATED.items()}
    return architecture, {key: metadata[name] for name, key in keys.items() if name in metadata}


def _scheme(kind: str, columns: int) -> Scheme:
    """Blocks run along a row and hold their own scales, so a row of bytes moves as the weight's row does."""
    import gguf

    length, size = gguf.GGML_QUANT_SIZES[gguf.GGMLQuantizationType[kind]]
    if columns % length:
        raise Refusal(f"the config calls for rows of {columns}, and a block of {kind} has {length}")
    blocks = Companion("{name}", "uint8", (Tied(0), columns // length * size))
    return Scheme(kind, codes=blocks, scales=blocks)


def _tensors(roles: Roles, pairs_rotary: bool) -> Iterator[tuple[str, View]]:
    yield from ((f"{_MODULES[role]}.weight", view) for role, view in roles.ends.items())
    heads = {"q": roles.heads, "k": roles.kv_heads} if pairs_rotary else {}
    for number, layer in enumerate(roles.layers):
        stacked = {
            role: views.stack([e[role] for e in layer.experts]) for e in layer.experts[:1] for role in e
        }
        for key, view in (layer.played | stacked).items():
            role, _, leaf = key.partition(".")
            name = f"blk.{number}.{_MODULES[role]}.{leaf or 'weight'}"
            yield name, _paired(view, heads[role]) if role in heads else view


def _paired(view: View, heads: int) -> View:
    """RoPE turns row i of a head with row i + half in transformers, and with its neighbour in llama.cpp."""
    halves = [views.share(view, 0, number, 2 * heads) for number in range(2 * heads)]
    return views.concat([views.interleave(halves[first : first + 2]) for first in range(0, 2 * heads, 2)])
