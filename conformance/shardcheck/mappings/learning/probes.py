"""Probe models: a tiny model at other sizes, no two of them alike, with each switch turned."""

import math
import re
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cache
from itertools import combinations
from typing import Any

from shardcheck.contract.errors import Refusal
from shardcheck.models import settings
from shardcheck.models.catalogue import ModelSpec, describe
from shardcheck.models.configs import COSMETIC, Config
from shardcheck.models.from_transformers.keys import Key, changed, role, sections
from shardcheck.models.model import Model
from shardcheck.tensors.boxes import Shape

# Each is tried in turn, until the library and the converter take it. The last keeps every ratio.
FREEDOMS = _FREE, _FILLING, _EQUAL, _TOGETHER = (
    "every size",
    "heads that fill",
    "equal sizes",
    "all together",
)
# One column for each probe. The last two are kept for confirming. Half a head is never 2, at which RoPE's
# permutation would be its own inverse, and the counts divide among four ranks.
_SIZES = {
    "kv_heads": (4, 8, 4, 12, 8, 4, 8, 4),
    "heads": (12, 16, 20, 24, 24, 16, 32, 8),
    "head_size": (10, 6, 14, 8, 10, 18, 6, 12),
    "hidden_per_head": (4, 5, 3, 2, 3, 7, 3, 5),
    "width": (56, 88, 72, 104, 40, 120, 136, 24),
    "experts": (8, 12, 16, 4, 12, 8, 4, 20),
    "vocabulary": (132, 260, 516, 196, 388, 324, 644, 268),
    "kernel": (3, 5, 7, 5, 3, 7, 9, 6),
    "all_heads": (1, 2, 3, 1, 2, 3, 4, 1),
    "all_head_sizes": (3, 1, 1, 2, 2, 1, 1, 4),
}
LEARNING_SIZES = len(_SIZES["heads"]) - 2
# Layer 10 sorts before layer 2.
_DEEP = 11
_KERNEL = re.compile(r"conv_kernel|d_conv|conv_L_cache")
_MAY_BE_NULL = ("q_lora_rank",)
_GROUPS = re.compile("n_?groups$")
# A converter may reorder rows for these, though they change no shape.
_BEARS_ON_ROWS = re.compile("rope|rotary|interleav")


class Probes:
    def __init__(self, spec: ModelSpec) -> None:
        self._spec = spec
        full = settings.with_defaults(spec.config) or spec.config
        self._own = _of_language_model(full) | _of_language_model(spec.config)
        self._section = max(self._own, key=lambda key: role(key) == "hidden")[:-1]
        self._shapes = self._shapes_with({})
        self._sizes = {key: value for key, value in self._own.items() if _role(key) and type(value) is int}
        self._sizes = {key: value for key, value in self._sizes.items() if value > 0}
        self._add_implicit_sizes()
        # Latent attention has the key, and does not read it.
        key = self._key("kv_heads")
        self.kv_heads = key if key and self._matters(key, 1 + (self._sizes[key] == 1)) else None
        flags = {(key,): value for key, value in {**full, **spec.config}.items()} | self._own
        self._flags = {
            key: value
            for key, value in flags.items()
            if type(value) is bool and key[-1] not in COSMETIC and self._matters(key, not value)
        }
        # The keys that bear on which tensors it has, each with the other value to try.
        self.switches: dict[Key, Any] = {key: not value for key, value in self._flags.items()}
        self.switches |= {key: None for key in self._own if key[-1] in _MAY_BE_NULL}

    def probe(self, number: int, freedom: str, turned: Mapping[Key, Any], dtype: str) -> ModelSpec:
        """Raises `Refusal`. Past `LEARNING_SIZES`, the sizes are those for confirming."""
        sizes = self._scaled(number) if freedom == _TOGETHER else self._varied(number, freedom)
        changes = {**sizes, **self._flags, **turned}
        heads = [size for key, size in sizes.items() if _role(key) == "heads"]
        for key in (key for key, value in self._own.items() if _GROUPS.search(key[-1]) and value):
            changes[key] = math.gcd(2 + 2 * (number % 2), *heads)
        for key, value in _of_language_model(self._spec.config).items():
            changes |= self._following(key, value, sizes)
        for key in (key for section in sections(self._spec.config) for key in section):
            if key[-1] in ("dtype", "torch_dtype"):
                changes[key] = dtype
            elif key[-1] == "out_hidden_size" and (hidden := self._key("hidden")):
                changes[key] = sizes[hidden]
        return self.changed(changes)

    def changed(self, changes: Mapping[Key, Any]) -> ModelSpec:
        config = changed(self._spec.config, changes)
        name = f"{self._spec.name}-probe"
        if self._spec.in_memory:
            from shardcheck.models.from_transformers.specifying import listed

            return replace(listed(name, self._model(config)), conventions=self._spec.conventions)
        described = self._model(config).tensors
        own = {key: entry for key, entry in self._spec.tensors.items() if key not in described}
        return replace(self._spec, name=name, config=config, tensors=own)

    def _key(self, kind: str) -> Key | None:
        return next((key for key in self._sizes if _role(key) == kind and not _family(key)), None)

    def _shapes_with(self, changes: Mapping[Key, Any]) -> dict[str, Shape]:
        model = self._model(changed(self._spec.config, changes))
        return {name: tensor.shape for name, tensor in model.tensors.items()}

    def _model(self, config: Config) -> Model:
        if not self._spec.in_memory:
            return describe(config)
        from shardcheck.models.from_transformers.observing import observed

        return observed(config)

    def _matters(self, key: Key, value: Any) -> bool:
        with suppress(Refusal):
            return self._shapes_with({key: value}) != self._shapes or bool(_BEARS_ON_ROWS.search(key[-1]))
        return False

    def _add_implicit_sizes(self) -> None:
        """A model may read `head_dim` although its config has none, or have one that it does not read."""
        hidden, heads, key = self._key("hidden"), self._key("heads"), (*self._section, "head_dim")
        if hidden and heads and not self._key("head_size"):
            size = self._sizes[hidden] // self._sizes[heads]
            if self._matters(key, 2 * size):
                self._sizes[key] = size

    def _varied(self, number: int, freedom: str) -> dict[Key, int]:
        taken, sizes = Counter[object](), dict[Key, int]()
        families = [*dict.fromkeys(["", *map(_family, self._sizes)])]
        is_partly_rotary = any(
            "rotary" in key[-1] and value not in (None, 1) for key, value in self._own.items()
        )
        for key, old in self._sizes.items():
            kind, column = _role(key), (number + families.index(_family(key))) % len(_SIZES["heads"])
            if kind == "heads" and not any(
                _role(k) == "kv_heads" and _family(k) == _family(key) for k in self._sizes
            ):
                kind = "kv_heads"
            if kind in _SIZES:
                # A second size of a kind is apart from the first by an amount that changes too.
                apart = {"width": 8, "head_size": 2, "vocabulary": 0}.get(kind, 0) * (2 + column % 3)
                steps = taken[kind, _family(key)]
                # Of three head sizes, none is to be the mean of the others.
                sizes[key] = _SIZES[kind][column] + apart * (steps + (kind == "head_size" and steps > 1))
                taken[kind, _family(key)] += 1
                if kind == "head_size" and is_partly_rotary:
                    sizes[key] = _in_eighths(sizes[key])
            elif kind == "depth":
                sizes[key] = self._depth(old, number)
        return self._related(sizes, number, freedom)

    def _related(self, sizes: dict[Key, int], number: int, freedom: str) -> dict[Key, int]:
        if freedom == _EQUAL:
            for (first, a), (second, b) in combinations(sorted(self._sizes.items(), key=_kv_heads_first), 2):
                kinds = {(_role(key).removeprefix("kv_"), _family(key)) for key in (first, second)}
                if a == b and len(kinds) == 1 and _role(first) != "hidden":
                    sizes[second] = sizes[first]
        heads, head_size = self._key("heads"), self._key("head_size")
        per_head = _SIZES["hidden_per_head" if head_size else "head_size"][number]
        if not head_size and any("rotary" in key[-1] and value != 1 for key, value in self._own.items()):
            per_head = _in_eighths(per_head)
        if freedom == _FILLING:
            if not (heads and head_size):
                raise Refusal("its heads have no size of their own")
            per_head = sizes[head_size]
        for key in (key for key in self._sizes if _role(key) == "hidden"):
            sizes[key] = sizes[heads] * per_head if heads else 4 * _SIZES["head_size"][number]
        # In latent attention, a query's head has a part that RoPE turns and one that it does not.
        head_sizes = {key: old for key, old in self._sizes.items() if key[-1].startswith("qk_")}
        for (first, a), (second, b) in combinations(head_sizes.items(), 2):
            for key in (key for key, old in head_sizes.items() if old == a + b):
                sizes[key] = sizes[first] + sizes[second]
        return sizes

    def _scaled(self, number: int) -> dict[Key, int]:
        heads, size = _SIZES["all_heads"][number], _SIZES["all_head_sizes"][number]
        factors = {"heads": heads, "kv_heads": heads, "head_size": size}
        factors["hidden"] = heads * size
        old = {kind: [value for key, value in self._sizes.items() if _role(key) == kind] for kind in factors}
        bound = {a * b for a in old["heads"] for b in old["head_size"]} | {
            n * a for a in old["hidden"] for n in (1, 2)
        }
        sizes = self._varied(number, _FREE)
        for key, value in self._sizes.items():
            if _role(key) in factors or (_role(key) == "width" and value in bound):
                sizes[key] = value * factors.get(_role(key), heads * size)
        return sizes

    def _depth(self, old: int, number: int) -> int:
        if number == len(_SIZES["heads"]) - 1:
            return math.ceil(_DEEP / old) * old + old * (old >= _DEEP)
        return old * (1 + (number == 1))

    def _following(self, key: Key, value: Any, sizes: Mapping[Key, int]) -> dict[Key, Any]:
        """A list with an item for each layer is repeated, and a share of a head stays that share."""
        depth, head = self._key("depth"), self._key("head_size")
        is_sequence = isinstance(value, list) or (isinstance(value, str) and "pattern" in key[-1])
        if depth and is_sequence and len(value) == self._sizes[depth] and role(key) != "token":
            # Some converters take dense layers only at the start.
            more = value[-1:] * len(value) if "dense" in [*value] else value
            return {key: value + more * (sizes[depth] // len(value) - 1)}
        if key[-1] == "mrope_section" and head:
            total = sum(value) * sizes[head] // self._sizes[head]
            return {key: [len(range(n, total, len(value))) for n in range(len(value))]}
        return {}


def _of_language_model(config: Config) -> dict[Key, Any]:
    """A part with layers of its own is a tower, and keeps its sizes."""
    first, *others = sections(config)
    parts = (part for part in others if not any(role(key) == "depth" for key in part))
    return first | {key: value for part in parts for key, value in part.items() if len(key) > 1}


@cache
def _role(key: Key) -> str:
    """Of a size that probes vary."""
    if _KERNEL.search(key[-1]):
        return "kernel"
    kind = role(key)
    is_spare = kind == "depth" and re.search("nextn|mtp|dense|shared|decoder_", key[-1])
    return (
        ""
        if is_spare or kind in ("token", "chosen", "expert_groups") or "shared_experts" in key[-1]
        else kind
    )


def _family(key: Key) -> str:
    """Heads of different kinds stand in no ratio."""
    return min({*key[-1].split("_")} & {"mamba", "linear", "index", "swa"}, default="")


def _kv_heads_first(item: tuple[Key, int]) -> bool:
    return _role(item[0]) != "kv_heads"


def _in_eighths(head_size: int) -> int:
    """A quarter of it is still some pairs of rows."""
    return 8 * (2 + head_size // 2 % 4)
