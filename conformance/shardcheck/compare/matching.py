"""Tensors of B are matched with A's under other names: they were renamed, swapped or copied."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import TypeAlias

from shardcheck.compare.causes import Hint
from shardcheck.compare.numbers import is_constant
from shardcheck.compare.tensor import SAMPLE_ELEMENTS, Tensor

Side: TypeAlias = Mapping[str, Tensor]
AddHashes: TypeAlias = Callable[[Sequence[Tensor]], None]

# Fewer elements may be equal by chance.
_LEAST_COPIED = 4


def same_bytes(
    a: Side, b: Side, olds: Sequence[str], news: Sequence[str], partners: Mapping[str, str], add: AddHashes
) -> Iterator[Hint]:
    """Which of `news` in B have the bytes of one of `olds` in A. Each prefers its partner."""
    _hash_lookalikes(a, b, olds, news, add)
    # Equal tensors, such as fresh norms, pair off in order.
    waiting, sources = defaultdict(list), {}
    for old in reversed(olds):
        waiting[a[old].sha256, a[old].info].append(old)
    for new in (new for new in news if b[new].sha256):
        own = partners.get(new, new)
        if own in a and a[own].sha256 == b[new].sha256:
            kinds = (
                ["reinterpret"]
                if a[own].dtype != b[new].dtype
                else ["reshape"] * (a[own].info != b[new].info)
            )
            if kinds := ["rename"] * (own != new) + kinds:
                yield {"kinds": kinds, "a": own, "b": new}
        elif equal := waiting[b[new].sha256, b[new].info]:
            sources[new] = equal.pop() if len(equal) > 1 else equal[0]
    for new, kind in _moves(sources, a.keys(), b.keys()).items():
        if kind != "copy" or _is_telling(b[new]):
            yield {"kinds": [kind], "a": sources[new], "b": new}


def copies(a: Side, b: Side, news: Sequence[str], add: AddHashes) -> Iterator[Hint]:
    """Of tensors that B also has in their own place."""
    news = [new for new in news if _is_telling(b[new])]
    infos = {b[new].info for new in news}
    olds = [old for old in a if a[old].info in infos]
    _hash_lookalikes(a, b, olds, news, add)
    sources = {(a[old].sha256, a[old].info): old for old in sorted(olds, reverse=True) if _is_telling(a[old])}
    for new in (new for new in news if b[new].sha256):
        if (old := sources.get((b[new].sha256, b[new].info), new)) != new:
            yield {"kinds": ["copy"], "a": old, "b": new}


def _moves(sources: Mapping[str, str], in_a: Collection[str], in_b: Collection[str]) -> dict[str, str]:
    """Each name took another's tensor. A circle is a swap, and a chain to a lost name is renaming."""
    kinds: dict[str, str] = {}
    for name in sources:
        chain: dict[str, None] = {}
        while name in sources and name not in chain and name not in kinds:
            chain[name], name = None, sources[name]
        is_renamed = name not in in_b or kinds.get(name) == "rename"
        circle = {*[*chain][[*chain].index(name) :]} if name in chain else set()
        for each in chain:
            kinds[each] = "swap" if each in circle else "rename" if is_renamed or each not in in_a else "copy"
    return kinds


def _is_telling(tensor: Tensor) -> bool:
    """Constants, such as fresh norms, are equal by chance."""
    return tensor.size >= _LEAST_COPIED and not (tensor.has_values and is_constant(tensor.sample))


def _hash_lookalikes(a: Side, b: Side, olds: Sequence[str], news: Sequence[str], add: AddHashes) -> None:
    """Only tensors that begin and end alike can have the same bytes. Hashes then pair them off."""
    groups: dict[object, tuple[list[str], list[str]]] = defaultdict(lambda: ([], []))
    for index, (side, names) in enumerate(((a, olds), (b, news))):
        for name in (name for name in names if side[name].has_values):
            data = side[name].sample.tobytes()
            groups[side[name].nbytes, data[:SAMPLE_ELEMENTS], data[-SAMPLE_ELEMENTS:]][index].append(name)
    alike = [
        (ours, theirs)
        for ours, theirs in groups.values()
        if ours and theirs
        # One tensor with one dtype and shape is known to differ.
        if not (len(ours) == 1 and ours == theirs and a[ours[0]].info == b[ours[0]].info)
    ]
    for index, side in enumerate((a, b)):
        add([side[name] for group in alike for name in group[index]])
