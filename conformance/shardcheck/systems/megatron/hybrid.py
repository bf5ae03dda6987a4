"""Megatron's `HybridModel`, in which an attention and an MLP are each a layer of their own."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from shardcheck.contract.errors import Refusal
from shardcheck.models.roles import Layer, Roles

FINAL_NORM = "decoder.final_norm.weight"
_OF_THE_MLP = re.compile(r"(mlp_\w+|shared_\w+|gate|up|down|router|score_bias)(\.bias)?")
# The symbol of a layer that has this role.
_SYMBOLS = {"o": "*", "kv_down": "+", "delta_out": "G", "mamba_out_proj": "M", "down": "-", "router": "E"}


def halved(roles: Roles) -> Roles:
    """With a layer for each part of each of its own."""
    if roles.mtp:
        raise Refusal("the MTP layers of Megatron's HybridModel are not described")
    return replace(roles, layers=tuple(half for layer in roles.layers for half in _halves(layer)))


def pattern_of(roles: Roles) -> str:
    halves = halved(replace(roles, mtp=())).layers
    return "".join([symbol for role, symbol in _SYMBOLS.items() if role in one.played][-1] for one in halves)


def pattern_in(args: Mapping[str, Any]) -> str:
    """With a `|` between chunks, if it says where they end. Empty for a `GPTModel`."""
    return str(args.get("hybrid_layer_pattern") or args.get("hybrid_override_pattern") or "").partition("/")[
        0
    ]


def _halves(layer: Layer) -> Iterator[Layer]:
    mlp = {role: view for role, view in layer.played.items() if _OF_THE_MLP.fullmatch(role)}
    mixer = {role: view for role, view in layer.played.items() if role not in mlp}
    if [*mixer] == ["attention_norm"]:
        # In Nemotron-H, a layer's one norm has one name, whatever follows it.
        mlp["mlp_norm"] = mixer.pop("attention_norm")
    yield from (half for half in (Layer(mixer), Layer(mlp, layer.experts)) if half.played)
