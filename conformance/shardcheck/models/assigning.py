"""Giving each of a model's tensors its role, by its own table or by that of a family with the same names."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from itertools import accumulate, pairwise
from typing import NamedTuple

from shardcheck.contract.errors import Refusal
from shardcheck.models.architecture import Architecture
from shardcheck.models.model import Model
from shardcheck.models.roles import ROLES, Conventions, Layer, Roles
from shardcheck.models.sizes import Sizes
from shardcheck.models.tables import Group, Place, walk
from shardcheck.tensors import views
from shardcheck.tensors.views import View, Whole


class _Attempt(NamedTuple):
    places: dict[Place, dict[str, View]]
    # The tensors that got no role.
    left: list[str]


def own_roles(model: Model, architecture: Architecture) -> Roles:
    """Raises `Refusal` if a tensor has no role."""
    roles = _roles(model, architecture, _attempt(model, architecture))
    return replace(roles, conventions=architecture.conventions, systems=architecture.systems)


def family_roles(model: Model, families: Iterable[Architecture]) -> Roles:
    """Names give roles only, so its conventions are yet to be set. Raises `Refusal`."""
    attempts = []
    # What a system does with a tower is stated for one architecture, and no names show it.
    for family in (each for each in families if not each.carried):
        # Its config may lack the keys that a family's shapes need.
        with suppress(Refusal):
            attempts.append((_attempt(model, family), family))
            if not attempts[-1][0].left:
                break
    if not attempts:
        raise _no_role(model, [*model.tensors])
    attempt, family = min(attempts, key=lambda each: len(each[0].left))
    return _roles(model, family, attempt)


def _attempt(model: Model, family: Architecture) -> _Attempt:
    """What is there counts, and not the conditions, since a relative may call its switches otherwise."""
    size, left = Sizes(model.config, family.section), dict(model.tensors)
    places: dict[Place, dict[str, View]] = {}

    def enters(group: Group, prefix: str, _: Place) -> bool:
        return group.counts != "experts" or f"{prefix}0.{group.rows[0].name}.weight" in left

    for name, row, place in walk(family.tensors, size, enters):
        weight = f"{name}.weight" if row.is_module else name
        found = model.tensors.get(stored := model.ties.get(weight, weight))
        if not (row.role and found and found.shape == size.shape(row.shape)):
            continue
        left.pop(weight, None)
        view = Whole(found.shape, found.dtype, stored)
        if unpack := ROLES[row.role].unpack:
            for expert, role, part in unpack(view):
                places.setdefault(place._replace(expert=expert), {})[role] = part
            continue
        played = places.setdefault(place, {})
        played |= _split(row.role, view, size)
        if row.is_module and (bias := left.pop(f"{name}.bias", None)):
            parts = _split(row.role, Whole(bias.shape, bias.dtype, f"{name}.bias"), size)
            played |= {f"{role}.bias": part for role, part in parts.items()}
    return _Attempt(places, [name for name in left if not name.startswith(family.carried)])


def _split(role: str, view: View, size: Sizes) -> dict[str, View]:
    if not (parts := ROLES[role].parts):
        return {role: view}
    (count,) = size.shape(ROLES[role].groups)
    groups = [views.share(view, 0, number, count) for number in range(count)]
    spans = pairwise(accumulate((size.shape(ROLES[part].shape)[0] // count for part in parts), initial=0))
    return {
        part: views.concat([views.cut(group, 0, *span) for group in groups])
        for part, span in zip(parts, spans, strict=True)
    }


def _roles(model: Model, family: Architecture, attempt: _Attempt) -> Roles:
    if attempt.left:
        raise _no_role(model, attempt.left)
    layers: dict[int, Layer] = {}
    for place, played in attempt.places.items():
        if place.layer is not None:
            layer = layers.setdefault(place.layer, Layer())
            if place.expert is None:
                layer.played.update(played)
            else:
                layer.experts.append(played)
    ends, size = attempt.places.get(Place(), {}), Sizes(model.config, family.section)
    if lacking := [role for role in ("embedding", "norm", "head") if role not in ends]:
        raise Refusal(f"no tensor has the role {lacking[0]}")
    count = size("num_hidden_layers")
    every = [layers.get(number, Layer()) for number in range(max([count - 1, *layers]) + 1)]
    heads = size("heads"), size("kv_heads")
    carried = (
        {name: view for name, view in model.on_disk.items() if name.startswith(family.carried)}
        if family.carried
        else {}
    )
    return Roles(ends, (*every[:count],), (*every[count:],), *heads, Conventions(), {}, size, carried)


def _no_role(model: Model, names: list[str]) -> Refusal:
    others = f" and {len(names) - 1} more have" if names[1:] else " has"
    return Refusal(f"{names[0]}{others} no role in {model.config.get('model_type')}, as far as is known")
