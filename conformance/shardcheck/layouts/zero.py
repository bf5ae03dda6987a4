"""How DeepSpeed's ZeRO splits parameters. The profiles, the forms and the writer all take it from here."""

from collections.abc import Mapping
from typing import Any

from shardcheck.layouts.placement import flat_share

# By stage, as a layout's `flat` rule says it. Stage 2 joins a group and splits it into even lengths, and
# stage 3 splits each parameter by itself.
FLAT_RULES: dict[int, dict[str, Any]] = {2: {"joined": True, "align": 2}, 3: {"joined": False, "align": 1}}


def partition_size(stage: int, elements: int, world: int) -> int:
    """A rank's share, with its padding: of a group under stage 2, and of a parameter under stage 3."""
    return flat_share([elements], FLAT_RULES[stage]["align"], world, 0)[0]


def stage2_ranges(sizes: Mapping[str, int], world: int, rank: int) -> dict[str, range]:
    """The parameters of a group that a rank has some of, each with those elements."""
    _, ranges = flat_share([*sizes.values()], FLAT_RULES[2]["align"], world, rank)
    return {
        name: range(start, stop) for name, (start, stop) in zip(sizes, ranges, strict=True) if start < stop
    }
