"""Undoing the two arguments with which a run holds the same model in other numbers."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

from shardcheck.contract.errors import Refusal
from shardcheck.models.model import Model
from shardcheck.models.roles import ROLES, Layer
from shardcheck.systems.megatron.arguments import model_args
from shardcheck.tensors import views
from shardcheck.tensors.views import View

_TURNED = ("q", "k", "q.bias", "k.bias", "q_norm", "k_norm", "wide_q_norm", "wide_k_norm")


def norm_functions(model: Model, records: Sequence[Mapping[str, Any]]) -> dict[str, tuple[str, float]]:
    """What makes each stored norm of the model's weight, where they differ."""
    roles = model.roles()
    is_centred = _flag(records, "layernorm_zero_centered_gamma", "apply_layernorm_1p")
    ours = roles.conventions.norm_offset
    theirs, offsets = ours if is_centred is None else int(is_centred), {}
    for played in (roles.ends, *(layer.played for layer in (*roles.layers, *roles.mtp))):
        for role, view in played.items():
            if role in ROLES and ROLES[role].is_norm:
                offsets[views.first_name(view)] = theirs - ours * (role != "delta_norm")
    return {name: ("add", -offset) for name, offset in offsets.items() if offset}


def with_rotary_order(model: Model, records: Sequence[Mapping[str, Any]]) -> Model:
    """Its roles have the rows of each query and key head in the order in which the run turns them."""
    own, interleaves = model_args(model), _flag(records, "rotary_interleaved")
    if interleaves in (None, own["rotary_interleaved"]) or own["position_embedding_type"] == "none":
        return model
    roles, size = model.roles(), own["kv_channels"]
    if not all("q" in layer.played for layer in roles.layers if "o" in layer.played):
        raise Refusal("rotary_interleaved is not the model's, and can be undone only in plain attention")
    turned = int(size * own["rotary_percent"]) // 2 * 2

    def head(rows: View) -> View:
        if interleaves:
            first = views.interleave(
                [views.cut(rows, 0, 0, turned // 2), views.cut(rows, 0, turned // 2, turned)]
            )
        else:
            first = views.concat([views.cut(rows, 0, start, turned, 2) for start in (0, 1)])
        return views.concat([first, views.cut(rows, 0, turned)]) if turned < size else first

    def reordered(layer: Layer) -> Layer:
        changed = {
            role: views.concat([head(views.cut(view, 0, n, n + size)) for n in range(0, view.shape[0], size)])
            for role, view in layer.played.items()
            if role in _TURNED
        }
        return replace(layer, played=layer.played | changed)

    layers, mtp = (tuple(map(reordered, some)) for some in (roles.layers, roles.mtp))
    return replace(model, roles=cache(lambda: replace(roles, layers=layers, mtp=mtp)))


def _flag(records: Sequence[Mapping[str, Any]], *names: str) -> bool | None:
    """None if no record has it. Of its names, a release reads one and leaves any other at its default."""
    said = {any(map(args.get, names)) for args in records if args.keys() & {*names}}
    if len(said) > 1:
        raise Refusal(f"its args and its config disagree on {names[0]}", "invalid_document")
    return next(iter(said), None)
