"""From a layout's rules to how each tensor lies on its mesh, and what a request says of that."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import msgspec

from shardcheck.contract.errors import InputError
from shardcheck.contract.patterns import Names, is_literal
from shardcheck.layouts.layout import Layout, ShardRule, applying
from shardcheck.layouts.meshes import FlatBuffer, MeshLayout, Placement
from shardcheck.layouts.stages import Dealt, deal, local_name
from shardcheck.tensors.boxes import TensorInfo

# Of the rules that apply to one tensor, only one may give any key of each group.
_GIVEN_ONCE = (("sections", "heads", "lengths"), ("pad_to",), ("before",), ("after",), ("prefix",))
_NO_RULE = ShardRule("*")


def resolve(layout: Layout, tensors: Mapping[str, TensorInfo]) -> MeshLayout:
    """What the rules say of these tensors, but for those that have explicit boxes."""
    names = Names(tensors)
    ruled = set[str]().union(*map(names.matching, layout.only)) - {box.tensor for box in layout.box}
    rules, dealt = _shard_rules(layout, names), deal(layout, names)
    flat_rules = {
        name: index
        for index, flat in reversed(list(enumerate(layout.flat)))
        for pattern in flat.patterns
        for name in names.matching(pattern)
    }
    placements = {}
    members: dict[tuple[int, str], list[str]] = defaultdict(list)
    for name in filter(ruled.__contains__, tensors):
        placement = _placement(
            layout, name, len(tensors[name].shape), rules.get(name, []), dealt.get(name, [])
        )
        placements[name], axes = placement, [*dict(placement.cuts), *placement.on]
        if (index := flat_rules.get(name)) is not None:
            axes.append(over := layout.flat[index].over)
            if over in dict(placement.cuts) and layout.sizes[over] > 1:
                cause = f"already cuts {name!r} in dims, so each rank would keep only a part of its piece"
                raise InputError(f"{layout.origin}: flat[{index}].over: {over!r} {cause}")
            members[index, tensors[name].dtype].append(name)
        if not any(mesh.keys() >= {*axes} for mesh in (layout.mesh, *layout.meshes.values())):
            raise InputError(
                f"{layout.origin}: {name!r} would lie on {', '.join(axes)}, and no one mesh has them all"
            )
    buffers = (
        FlatBuffer(f"{layout.flat_names[index]}.{dtype}", flat.over, flat.align, flat.joined, tuple(held))
        for (index, dtype), held in members.items()
        for flat in [layout.flat[index]]
    )
    others = tuple(tuple(mesh.items()) for mesh in layout.meshes.values())
    return MeshLayout(layout.world_size, tuple(layout.mesh.items()), placements, tuple(buffers), others)


def local_names(layout: Layout, tensors: Collection[str]) -> dict[str, str]:
    """Of the tensors that their ranks know by another name."""
    if not layout.deal and not any(rule.prefix for rule in layout.shard):
        return {}
    names, boxed = Names(tensors), {box.tensor for box in layout.box}
    rules, dealt = _shard_rules(layout, names), deal(layout, names)
    local = {
        name: local_name(name, dealt.get(name, []), "".join(rule.prefix for rule in rules.get(name, [])))
        for name in tensors
        if name not in boxed
    }
    return {name: own for name, own in local.items() if own != name}


def describe(
    side: str, layout: Layout, tensors: Mapping[str, TensorInfo], named: Collection[str]
) -> dict[str, Any]:
    """A request's `SIDE_layout`, if it can say how every box came about, and `SIDE_held`, if it is needed.

    `named` has the companions too, which rules name but do not cut.
    """
    resolved = resolve(layout, tensors)
    held: dict[str, dict[str, Any]] = {
        name: {"name": own} for name, own in local_names(layout, named).items()
    }
    is_plain = not layout.meshes and not any(p.heads or p.lengths for p in resolved.placements.values())
    for name, placement in resolved.placements.items():
        if len(placement.sections) > 1 and placement.lead and (not is_plain or (held and layout.box)):
            joining = {"sections": len(placement.sections), "dim": dict(placement.cuts)[placement.lead]}
            held[name] = held.get(name, {}) | joining
    fields = {f"{side}_held": held} if held else {}
    if layout.box or not is_plain:
        return fields
    document = msgspec.json.decode(msgspec.json.encode(resolved))
    del document["other_meshes"]
    unsaid: dict[str, Any] = {"cuts": None, "on": {}, "sections": [], "pad_to": 1}
    for name, said in document["placements"].items():
        document["placements"][name] = {key: said[key] for key in unsaid if said[key] != unsaid[key]}
    return {f"{side}_layout": document, **fields}


def _shard_rules(layout: Layout, names: Names) -> dict[str, list[ShardRule]]:
    matching = defaultdict(list)
    for rule in layout.shard:
        for name in names.matching(rule.match):
            matching[name].append(rule)
    return {name: applying(rules) for name, rules in matching.items()}


def _placement(
    layout: Layout, name: str, ndim: int, rules: Sequence[ShardRule], dealt: Sequence[Dealt]
) -> Placement:
    if not ndim:
        # A scalar, such as Adam's step, has nothing to cut. Only a rule that names it outright is a mistake.
        rules = [
            rule
            if is_literal(rule.match) or not rule.dims
            else replace(_NO_RULE, match=rule.match, on=rule.on)
            for rule in rules
        ]
    origin = f"{layout.origin}: the rule {' with '.join(repr(rule.match) for rule in rules)}"
    axes = [axis for rule in rules for axis in {*rule.dims, *rule.on}] + [each.rule.over for each in dealt]
    if twice := next((axis for axis in axes if axes.count(axis) > 1), None):
        raise InputError(f"{layout.origin}: two rules place {name!r} on the mesh axis {twice!r}")
    givers = {}
    for keys in _GIVEN_ONCE:
        giving = [rule for rule in rules if any(getattr(rule, key) != getattr(_NO_RULE, key) for key in keys)]
        if len(giving) > 1:
            raise InputError(f"{origin}: both give {' or '.join(keys)} for {name!r}")
        givers[keys[0]] = giving[0] if giving else _NO_RULE
    cuts = (
        (axis, rule.dims[axis] + ndim * (-ndim <= rule.dims[axis] < 0))
        for rule in rules
        for axis in rule.order or _mesh_order(layout, rule)
    )
    on = {
        axis: tuple(
            place % layout.sizes[axis] for place in ((places,) if isinstance(places, int) else places)
        )
        for rule in rules
        for axis, places in rule.on.items()
    }
    fused = givers["sections"]
    return Placement(
        tuple(cuts),
        on | {each.rule.over: (each.place,) for each in dealt},
        fused.sections,
        givers["pad_to"].pad_to,
        givers["before"].before,
        givers["after"].after,
        next(iter(fused.dims), None),
        fused.section_heads,
        fused.section_lengths,
        origin,
    )


def _mesh_order(layout: Layout, rule: ShardRule) -> list[str]:
    meshes = (mesh for mesh in (layout.mesh, *layout.meshes.values()) if mesh.keys() >= rule.dims.keys())
    return [axis for axis in next(meshes, layout.sizes) if axis in rule.dims]
