"""Fewer layers: the first few, up to where every kind of layer has come once."""

import re
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

from shardcheck.models.configs import Config
from shardcheck.models.from_transformers.keys import Key, changed, role, sections, sizes_in
from shardcheck.tensors.boxes import Shape

_NUMBERED = re.compile(r"(.*?)\.(\d+)\.(.*)")
_LISTS_LAYERS = re.compile(r"(layers|idxs|indexes|indices|layer_ids)$")


def stacks(shapes: Mapping[str, Shape]) -> dict[str, list[Hashable]]:
    """For each numbered list of modules, the kind of each: its tensors' names and shapes."""
    found: dict[str, dict[str, set[Hashable]]] = defaultdict(lambda: defaultdict(set))
    for name, shape in shapes.items():
        if match := _NUMBERED.fullmatch(name):
            found[match[1]][match[2]].add((match[3], shape))
    return {name: [*map(frozenset, layers.values())] for name, layers in found.items()}


def shortened(
    config: Config, kinds: Mapping[str, Sequence[Hashable]], step: int, spare: int
) -> dict[str, Any]:
    """`kinds` are the model's `stacks`. Layers are kept `step` at a time, and `spare` steps more."""
    result = dict(config)
    for number, section in enumerate(sections(config)):
        for depth in {value for key, value in section.items() if role(key) == "depth" and type(value) is int}:
            patterns = [*kinds.values(), *(_pattern(key, value, depth) for key, value in section.items())]
            firsts = [p.index(kind) for p in patterns if len(p) == depth for kind in p]
            group = 2 if number else step
            if (kept := (max(firsts, default=0) // group + 1 + spare) * group) < depth:
                result = _cut(result, section, depth, kept)
    return result


def _pattern(key: Key, value: Any, depth: int) -> Sequence[Hashable]:
    """What the value says of each layer, if it sorts them into a few kinds."""
    if _is_per_layer(key, value, depth):
        pattern = [*map(str, value)]
        return pattern if len({*pattern}) <= 4 else ()
    return [number in value for number in range(depth)] if _lists_layers(key, value) else ()


def _is_per_layer(key: Key, value: Any, depth: int) -> bool:
    is_sequence = isinstance(value, list) or (isinstance(value, str) and "pattern" in key[-1])
    return is_sequence and len(value) == depth and role(key) != "token" and not key[-1].endswith("_factor")


def _lists_layers(key: Key, value: Any) -> bool:
    return (
        bool(_LISTS_LAYERS.search(key[-1])) and isinstance(value, list) and all(type(n) is int for n in value)
    )


def _cut(config: Config, section: Mapping[Key, Any], depth: int, kept: int) -> dict[str, Any]:
    changes: dict[Key, Any] = {}
    for key, value in section.items():
        if _is_per_layer(key, value, depth):
            changes[key] = value[:kept]
        elif _lists_layers(key, value):
            changes[key] = [number for number in value if number < kept]
        elif key[-1] == "attention_types" and isinstance(value, list):
            # GPT-Neo's runs of patterns, each with its number of repeats.
            changes[key] = [[[kind for run, times in value for kind in run * times][:kept], 1]]
        elif (role(key) == "depth" or "layer" in key[-1]) and sizes_in(value) and value in (depth, depth - 1):
            changes[key] = value - depth + kept
    result = changed(config, changes)
    for table in {
        key[: key.index("per_layer_config") + 1] for key in section if "per_layer_config" in key[:-1]
    }:
        layers: Any = result
        for name in table:
            layers = layers[name]
        result = changed(result, {table: {n: own for n, own in layers.items() if int(n) < kept}})
    return result
