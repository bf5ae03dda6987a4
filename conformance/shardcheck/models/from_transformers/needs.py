"""What the cases need of a tiny model, whatever the real one has."""

from typing import NamedTuple


class Needs(NamedTuple):
    dtype: str | None = None
    # Its widths are then whole groups.
    quantised: bool = False
    # Its head sizes are multiples of this.
    head_step: int = 0
    # Its layers are a multiple of this. Four divide among two stages, each with two virtual ones.
    layers: int = 4


USUAL = Needs()
