"""A tensor's name tells its rank, layer and expert, and so what a mix-up of two names means."""

import re
from collections import Counter
from collections.abc import Collection
from typing import NamedTuple

from shardcheck.tensors.boxes import Shape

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


def is_stack_of_experts(name: str, shape: Shape) -> bool:
    return ".experts." in name and place(name).expert is None and len(shape) > 2


def misplacement(own: str, other: str) -> tuple[str, str, str]:
    """For a tensor that holds another's values: the cause, what the other is to it, and an example."""
    causes = {"layer": "layer_order", "expert": "expert_order", "rank": "shard_order"}
    for noun, cause in causes.items() if pattern(own) == pattern(other) else ():
        belongs, held = getattr(place(own), noun), getattr(place(other), noun)
        if belongs != held:
            return cause, f"another {noun}'s", f"{noun} {held} in place of {belongs}"
    held, belongs = (other, own) if short(own) == short(other) else (short(other), short(own))
    return "other_tensor", "another tensor", f"{held} in place of {belongs}"


class Prefix(NamedTuple):
    text: str
    # Whether it is B's names that have it, rather than A's.
    is_added: bool
    # For each of B's names, A's.
    partners: dict[str, str]


def common_prefix(olds: Collection[str], news: Collection[str]) -> Prefix | None:
    """The prefix that is all the difference between most of A's `olds` and most of B's `news`."""
    for longer, shorter, is_added in ((news, {*olds}, True), (olds, {*news}, False)):
        cuts = ((name, dot.end()) for name in longer for dot in re.finditer(r"[./]", name))
        counts = Counter(name[:at] for name, at in cuts if name[at:] in shorter)
        for text, count in counts.most_common(1):
            if count > 1 and 2 * count > min(len(olds), len(news)):
                pairs = [
                    (n, n[len(text) :]) for n in longer if n.startswith(text) and n[len(text) :] in shorter
                ]
                return Prefix(text, is_added, dict(pairs if is_added else [pair[::-1] for pair in pairs]))
    return None


def listed(items: Collection[object], most: int = 6) -> str:
    words = [*map(str, items)]
    if len(words) > most:
        words[most - 1 :] = [f"{len(words) - most + 1} more"]
    return " and ".join(filter(None, [", ".join(words[:-1]), words[-1]]))
