"""Between which of a model's tensors a quantiser may move factors, and leave the model as it was."""

from collections.abc import Iterator, Sequence

import numpy as np

from shardcheck.compare.quantised_model import Link
from shardcheck.contract.errors import Refusal
from shardcheck.models.model import Model
from shardcheck.models.roles import Played, Roles
from shardcheck.tensors.dtypes import Array
from shardcheck.tensors.views import Whole, names_in

# Each role's outputs are the inputs of these, and of nothing else.
_TAKERS = {
    "attention_norm": ("q", "gated_q", "k", "v", "latent_q", "q_down", "kv_down"),
    "q_down_norm": ("q_up",),
    "kv_down_norm": ("kv_up",),
    "mlp_norm": (
        "gate",
        "up",
        "router",
        "expert_gate",
        "expert_up",
        "shared_gate",
        "shared_up",
        "shared_router",
    ),
    "v": ("o",),
    "up": ("down",),
    "shared_up": ("shared_down",),
    "expert_up": ("expert_down",),
}


def links_of(model: Model) -> Iterator[Link]:
    """None for a model whose tensors have no roles."""
    try:
        roles = model.roles()
    except Refusal:
        return
    for layer in (*roles.layers, *roles.mtp):
        yield from _links(roles, layer.played, [layer.played, *layer.experts])
        for expert in layer.experts:
            yield from _links(roles, expert, [expert])


def _links(roles: Roles, givers: Played, holders: Sequence[Played]) -> Iterator[Link]:
    for role in _TAKERS.keys() & givers.keys():
        giver, bias = givers[role], givers.get(f"{role}.bias")
        takers = [held[taker] for held in holders for taker in _TAKERS[role] if taker in held]
        if takers and all(isinstance(each, Whole) for each in (giver, *takers)):
            names = [name for each in takers for name in names_in(each)]
            offset = roles.conventions.norm_offset if role.endswith("norm") else None
            spread = _heads(roles, giver.shape[0]) if role == "v" else None
            yield Link(next(names_in(giver)), next(names_in(bias)) if bias else None, names, offset, spread)


def _heads(roles: Roles, outputs: int) -> Array:
    """Several heads read each value head."""
    return np.arange(outputs).reshape(roles.kv_heads, -1).repeat(roles.heads // roles.kv_heads, 0).ravel()
