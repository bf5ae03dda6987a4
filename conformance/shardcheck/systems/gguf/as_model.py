"""llama.cpp's names for a decoder."""

from collections.abc import Iterator
from dataclasses import replace

from shardcheck.checkpoints.reading import Reading
from shardcheck.checkpoints.tensors.checkpoint import Checkpoint
from shardcheck.contract.errors import Refusal
from shardcheck.models.catalogue import describe
from shardcheck.models.companions import with_companions
from shardcheck.models.model import Model
from shardcheck.models.quantisation import Scheme
from shardcheck.models.roles import Roles
from shardcheck.systems.gguf import settings
from shardcheck.systems.gguf.reader import quantised_types
from shardcheck.systems.gguf.settings import HEAD
from shardcheck.tensors import views
from shardcheck.tensors.companions import Companion, Tied
from shardcheck.tensors.views import View

_MODULES = {
    **{"embedding": "token_embd", "norm": "output_norm", "head": "output"},
    **{"attention_norm": "attn_norm", "o": "attn_output", "mlp_norm": "ffn_norm", "router": "ffn_gate_inp"},
    **{role: f"attn_{role}" for role in ("q", "k", "v", "q_norm", "k_norm")},
    **{role: f"ffn_{role}" for role in ("gate", "up", "down")},
    **{f"expert_{role}": f"ffn_{role}_exps" for role in ("gate", "up", "down")},
}


def read(checkpoint: Checkpoint, model: Model) -> Reading:
    stated = settings.stated(checkpoint, model.config)
    if model.ties and HEAD in checkpoint.tensors:
        # llama.cpp may quantise the two differently, so the head is compared by itself.
        model = describe({**model.config, "tie_word_embeddings": False})
    architecture = settings.ARCHITECTURES[model.config["model_type"]]
    held = dict(_tensors(model.roles(), pairs_rotary=architecture == "llama"))
    schemes = {
        name: _scheme(kind, model.tensors[name].shape[-1])
        for stored, kind in quantised_types(checkpoint.extras).items()
        if stored in held
        for name in views.names_in(held[stored])
    }
    model = replace(model, schemes=schemes, stored_as={name: (each.codes,) for name, each in schemes.items()})
    return Reading("gguf", model, with_companions(model, held), stated=stated)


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
