"""Telling from names alone that two checkpoints are in different forms."""

import re
from collections.abc import Iterable

_RANKS = re.compile(r"mp_rank_|dp-\d+/|rank-\d+/|pp-\d+-tp-")
_MARKS = re.compile(r"^blk\.|self_attention\.linear_|qkv_proj|experts\.gate_up_proj$")
_BEFORE_LAYERS = re.compile(r"(.*?)layers\.\d+\.(self_attn|mlp|block_sparse_moe)\.")


def seem_two_forms(only_in_a: list[str], only_in_b: list[str]) -> bool:
    """From the names that a plain diff could not pair."""
    a, b = _styles(only_in_a), _styles(only_in_b)
    return bool(a and b and a != b) or any(map(_RANKS.match, only_in_a + only_in_b))


def _styles(names: Iterable[str]) -> set[str]:
    found = set()
    for name in names:
        found.update(_MARKS.findall(name))
        if layers := _BEFORE_LAYERS.match(name):
            found.add(layers[1])
    return found
