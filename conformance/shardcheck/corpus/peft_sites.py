"""The oracle's reading of a PEFT config: which modules it adapts, and with what rank and scale."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

from shardcheck.models.adapter_requests import PEFT_PREFIX
from shardcheck.models.model import Model
from shardcheck.tensors.boxes import Shape

Record: TypeAlias = Mapping[str, Any]


@dataclass(frozen=True)
class Base:
    shapes: Mapping[str, Shape]
    kinds: Mapping[str, str]


@dataclass(frozen=True)
class Site:
    """A module that the config adapts."""

    name: str
    kind: str
    outputs: int
    inputs: int
    rank: int
    scale: float

    def key(self, part: str) -> str:
        """`part` is A, B or magnitude."""
        if part == "magnitude":
            return f"{PEFT_PREFIX}{self.name}.lora_magnitude_vector"
        ending = f"lora_embedding_{part}" if self.kind == "embedding" else f"lora_{part}.weight"
        return f"{PEFT_PREFIX}{self.name}.{ending}"


def sites(config: Record, base: Base) -> list[Site]:
    found = []
    for name, kind in base.kinds.items():
        if kind != "other" and _is_selected(config, name):
            rows, columns = base.shapes[f"{name}.weight"]
            rank = _patterned(config.get("rank_pattern"), name, config.get("r", 8))
            alpha = _patterned(config.get("alpha_pattern"), name, config.get("lora_alpha", 8))
            scale = alpha / rank ** (0.5 if config.get("use_rslora") else 1)
            outputs, inputs = (rows, columns) if kind == "linear" else (columns, rows)
            found.append(Site(name, kind, outputs, inputs, rank, scale))
    return found


def weight_sites(config: Record, model: Model) -> dict[str, Site]:
    """By the names of a whole model's weights in memory. Stacked experts count as one of them."""
    shapes = {name: view.shape for name, view in model.in_memory.items()}
    modules = [n.removesuffix(".weight") for n, s in shapes.items() if n.endswith(".weight") and len(s) == 2]
    layers = sites(config, Base(shapes, dict.fromkeys(modules, "linear")))
    stacks = {name: shape[1:] for name, shape in shapes.items() if len(shape) == 3}
    # A parameter is chosen, and its rank looked up, as a module of its name would be.
    as_modules = {
        **config,
        "target_modules": config.get("target_parameters") or [],
        "layers_to_transform": None,
    }
    base = Base({f"{name}.weight": shape for name, shape in stacks.items()}, dict.fromkeys(stacks, "linear"))
    return {f"{site.name}.weight": site for site in layers} | {s.name: s for s in sites(as_modules, base)}


def is_copied(config: Record, name: str) -> bool:
    """Does the name lie inside a module of `modules_to_save`?"""
    parts = name.split(".")
    owners = (".".join(parts[:length]) for length in range(1, len(parts)))
    return any(_matches(config.get("modules_to_save"), owner) for owner in owners)


def _is_selected(config: Record, name: str) -> bool:
    targets, layers = config["target_modules"], listed(config.get("layers_to_transform"))
    if is_copied(config, f"{name}.weight") or _matches(config.get("exclude_modules"), name):
        return False
    if not _matches(targets, name):
        return False
    return isinstance(targets, str) or name in targets or not layers or _layer_of(config, name) in layers


def _layer_of(config: Record, name: str) -> int | None:
    parts = name.split(".")[:-1]
    for pattern in listed(config.get("layers_pattern") or None) or [None]:
        for index, part in enumerate(parts):
            follows = re.fullmatch(pattern, parts[index - 1]) and index if pattern else index > 1
            if part.isdecimal() and follows:
                return int(part)
    return None


def _matches(choice: str | list[str] | None, name: str) -> bool:
    if isinstance(choice, str):
        return bool(re.fullmatch(choice, name))
    return not set(_endings(name)).isdisjoint(choice or ())


def _patterned(patterns: Record | None, name: str, default: Any) -> Any:
    for pattern, value in (patterns or {}).items():
        if any(re.fullmatch(pattern, ending) for ending in _endings(name)):
            return value
    return default


def _endings(name: str) -> list[str]:
    parts = name.split(".")
    return [".".join(parts[start:]) for start in range(len(parts))]


def listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]
