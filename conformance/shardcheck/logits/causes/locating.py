"""Where a fault lies, from asking the port again with models in which only some parts are alive."""

import re
from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple

import numpy as np

from shardcheck.logits.causes.in_weights import IS_NORM
from shardcheck.logits.causes.suspect import Cause
from shardcheck.logits.probe import Values

_IN_LAYER = re.compile(r"\.(\d+)\.(.*)")
_KINDS = {
    "MLP": r"mlp|ffn|feed_forward|moe|expert|^fc\d|^intermediate|^output\.",
    "linear attention": r"linear_attn",
    "attention": r"att(n|ention)",
    "mixer": r"mixer|mamba|conv|temporal",
}
# Each costs a conversion.
_MOST_LAYERS = 12


class Block(NamedTuple):
    """What a layer adds to the residual stream in one step."""

    kind: str
    layer: int


class Location(NamedTuple):
    cause: Cause
    # The tensors that are there, and how a finer cause says so.
    names: list[str]
    suffix: str


def locate(
    values: Values, names: Collection[str], is_right: Callable[[Values], bool | None]
) -> Location | None:
    """`names` are the tensors that the case sees. `is_right` gives None where the port has no logits."""
    blocks = _blocks(names)

    def passes(alive: Collection[Block]) -> bool | None:
        dead = (name for block, own in blocks.items() if block not in alive for name in own)
        return is_right({**values, **{name: np.zeros_like(values[name]) for name in dead}})

    if not blocks or (bare := passes(())) is None:
        return None
    if not bare:
        text = "a fault is in the embedding, a norm or the head"
        evidence = "it is wrong even when every layer's attention and MLP are zero"
        return Location(Cause("located", text, evidence), [n for n in names if not _IN_LAYER.search(n)], "")
    for kind in dict.fromkeys(block.kind for block in blocks):
        alike = [block for block in blocks if block.kind == kind]
        if passes(alike) is False:
            break
    else:
        return None
    guilty = [block for block in alike[:_MOST_LAYERS] if passes([block]) is False]
    for accused in (guilty, alike) if guilty and guilty != alike else (alike,):
        if passes(blocks.keys() - accused):
            return _location(accused, accused == alike, blocks, names)
    return None


def _blocks(names: Collection[str]) -> dict[Block, list[str]]:
    found: dict[Block, list[str]] = {}
    for name in names:
        if (inside := _IN_LAYER.search(name)) and not IS_NORM.search(name):
            kind = next((kind for kind, words in _KINDS.items() if re.search(words, inside[2])), None)
            if kind:
                found.setdefault(Block(kind, int(inside[1])), []).append(name)
    return found


def _location(
    accused: list[Block], is_all: bool, blocks: Mapping[Block, list[str]], names: Collection[str]
) -> Location:
    kind, layers = accused[0].kind, sorted(block.layer for block in accused)
    listed = f"layer{'s' * (len(layers) > 1)} {', '.join(map(str, layers))}"
    place = (
        f"{listed}'s {kind}" if len(layers) == 1 else f"the {kind}" if is_all else f"the {kind} of {listed}"
    )
    evidence = "it is wrong when only that is alive, with its norms, and right when all else is"
    others = {name for block, own in blocks.items() if block not in accused for name in own}
    there = [n for n in names if n not in others and (at := _IN_LAYER.search(n)) and int(at[1]) in layers]
    return Location(Cause("located", f"the fault is in {place}", evidence), there, f", in {listed}")
