"""How many layers each chunk of a pipeline has. Chunks count by virtual stage, and within it by rank."""

import re

from shardcheck.contract import limits
from shardcheck.contract.errors import Refusal

_REPEATED = re.compile(r"(?:\(([^()]*)\)|([EtmL|]))\*(\d{1,6})")


def chunk_lengths(
    layers: int,
    pp: int,
    vpp: int = 1,
    first: int | None = None,
    last: int | None = None,
    counts_embedding: bool = False,
    counts_loss: bool = False,
) -> tuple[int, ...]:
    """`first` and `last` are those stages' layers. The embedding and the loss may each count as a layer."""
    if pp == 1:
        if vpp > 1 or first or last:
            raise Refusal("virtual stages and uneven stages need pp above 1")
        return (layers,)
    ends = [length for length in (first, last) if length]
    left, others = layers + counts_embedding + counts_loss - sum(ends), pp - len(ends)
    if left < others or (left % others if others else left):
        besides = f", less {sum(ends)} at the ends," if ends else ""
        raise Refusal(f"{layers} layers{besides} do not divide among {others} stages")
    stages = [*filter(None, [first]), *(left // others for _ in range(others)), *filter(None, [last])]
    if odd := next((length for length in stages if length % vpp), None):
        raise Refusal(f"a stage of {odd} layers does not divide into {vpp} virtual stages")
    lengths = [length // vpp for length in stages] * vpp
    lengths[0] -= counts_embedding
    lengths[-1] -= counts_loss
    return tuple(lengths)


def layout_chunks(layout: str) -> list[str]:
    """Spells out a layout such as `Et*3|(tt|)*29,m|L`. A layer is `t`, and an MTP layer `m`."""
    text = layout.replace(",", "")
    while match := _REPEATED.search(text):
        piece, times = match[1] or match[2] or "", int(match[3])
        if len(text) + len(piece) * times > limits.MAX_MODEL_LAYOUT:
            raise Refusal(f"the pipeline layout {layout!r:.60} is too long", "limit_exceeded")
        text = text[: match.start()] + piece * times + text[match.end() :]
    if not re.fullmatch(r"[EtmL|]+", text):
        raise Refusal(f"{layout!r:.60} is no pipeline layout", "invalid_document")
    return text.split("|")
