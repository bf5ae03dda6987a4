"""Speaking of many tensors at once, in the model's terms."""

import re
from collections.abc import Collection
from typing import NamedTuple

from shardcheck.tensors.views import View, first_name

_NUMBER = re.compile(r"(?<=\.)\d+(?=\.|$)|(?<=^rank)\d+|(?<=/model)\d+|(?<=weight)\d+$|(?<=bias)\d+$")
_LAYER = re.compile(r"\b(?:layers|h|blocks?)\.(\d+)\b")
_EXPERT = re.compile(r"experts\.(\d+)\b|(?:weight|bias)(\d+)$")
_RANK = re.compile(r"^rank(\d+)/")


class Place(NamedTuple):
    rank: int | None
    layer: int | None
    expert: int | None


def place(name: str) -> Place:
    found = (pattern.search(name) for pattern in (_RANK, _LAYER, _EXPERT))
    return Place(*(int(match[match.lastindex or 0]) if match else None for match in found))


def model_place(name: str, view: View | None) -> Place:
    """Where a name has a rank's own number for a layer or an expert, this has the model's."""
    own = place(name)
    model = place(first_name(view)) if view else own
    return Place(own.rank, *(None if a is None else b for a, b in zip(own[1:], model[1:], strict=True)))


def pattern(name: str) -> str:
    """The same for a tensor in every rank, layer and expert."""
    return _NUMBER.sub("*", name).removeprefix("rank*/")


def short(name: str) -> str:
    """As people say it: `k_proj` for a weight, and `k_proj.bias` for the rest."""
    local = re.sub(r"\.weight(?=\.(master|exp_avg))", "", name.rpartition("/")[2])
    words = [word for word in local.split(".") if not word.isdigit()]
    if re.fullmatch(r"(weight|bias)\d+", words[-1]):
        return f"experts.{short(name.rstrip('0123456789'))}"
    return words[-2] if words[-1] == "weight" and len(words) > 1 else ".".join(words[-2:])


def where(some: Collection[Place], everywhere: Collection[Place]) -> str:
    """Such as "in every layer" or "on rank 1, in layers 2 and 3". `everywhere` has all their like."""
    parts = []
    for index, (word, noun) in enumerate((("on", "rank"), ("in", "layer"), ("in", "expert"))):
        numbers, possible = ({p[index] for p in places} for places in (some, everywhere))
        # Tensors outside the layers, such as the final norm, may be among them.
        if noun == "layer" and None in numbers and numbers < possible:
            numbers, possible = numbers - {None}, possible - {None}
            word = "outside the layers and in"
        if None in numbers or not numbers:
            continue
        if len(numbers) > 1 and numbers >= possible:
            parts.append(f"{word} every {noun}")
        else:
            parts.append(f"{word} {noun}{'s' * (len(numbers) > 1)} {listed(sorted(n or 0 for n in numbers))}")
    return ", ".join(parts)


def listed(items: Collection[object], most: int = 6) -> str:
    words = [*map(str, items)]
    if len(words) > most:
        words[most - 1 :] = [f"{len(words) - most + 1} more"]
    return " and ".join(filter(None, [", ".join(words[:-1]), words[-1]]))
