"""Companions: tensors that are tied to a weight's axes by a ratio, and so move with it.

Scales, zero points, packed codes, optimizer moments and LoRA factors are all companions.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

from shardcheck.contract.errors import Refusal
from shardcheck.tensors.boxes import Shape


@dataclass(frozen=True)
class Tied:
    """One element along this axis stands for `ratio` along the weight's `axis`. The last may be short."""

    axis: int
    ratio: int = 1


@dataclass(frozen=True)
class Companion:
    # Its name, from its weight's: {name} is all of that, and {module} is that without ".weight".
    pattern: str
    dtype: str
    # Each of its axes is tied to one of the weight's, or has a length of its own.
    axes: tuple[Tied | int, ...]
    # The weight's value depends on it, as on a scale and not on an optimizer's moment.
    shapes_value: bool = True
    # Weights that are joined or stacked all have the same one, so the first is kept.
    shared: bool = False

    @classmethod
    def like(cls, weight: Shape, pattern: str, dtype: str) -> Self:
        """One with an element for each of the weight's."""
        return cls(pattern, dtype, tuple(Tied(axis) for axis in range(len(weight))))

    def name(self, weight: str) -> str:
        return self.pattern.replace("{module}", weight.removesuffix(".weight")).replace("{name}", weight)

    def shape(self, weight: Shape) -> Shape:
        return tuple(-(-weight[a.axis] // a.ratio) if isinstance(a, Tied) else a for a in self.axes)

    def following(self, axis: int) -> int | None:
        """Which of its axes is tied to the weight's `axis`."""
        return next((n for n, a in enumerate(self.axes) if isinstance(a, Tied) and a.axis == axis), None)

    def ratio(self, axis: int) -> int:
        return next((a.ratio for a in self.axes if isinstance(a, Tied) and a.axis == axis), 1)

    def edge(self, weight: str, axis: int, position: int, extent: int) -> int:
        """Where it is cut, when a weight of `extent` along `axis` is cut or joined at `position`."""
        ratio = self.ratio(axis)
        if position % ratio and position != extent:
            below = position - position % ratio
            would_do = " or ".join(str(size) for size in (below, min(below + ratio, extent)) if size)
            raise Refusal(
                f"{weight} cannot be cut at {position} along axis {axis}: one element of "
                f"{self.name(weight)} stands for {ratio} of it there; {would_do} would do",
                "shape_mismatch",
            )
        return -(-position // ratio)

    def permuted(self, order: Sequence[int]) -> tuple[Self, tuple[int, ...]]:
        """What it is to the permuted weight, and the permutation that it gets itself."""
        tied = {a.axis: n for n, a in enumerate(self.axes) if isinstance(a, Tied)}
        own, axes = list(range(len(self.axes))), list(self.axes)
        # Its tied axes trade places as the weight's do. The others stay where they are.
        places = (tied[axis] for axis in sorted(tied))
        for place, axis in zip(places, (axis for axis in order if axis in tied), strict=True):
            own[place], axes[place] = tied[axis], Tied(order.index(axis), self.ratio(axis))
        return replace(self, axes=tuple(axes)), tuple(own)

    def stacked(self, axis: int, at: int) -> Self:
        """What it is to a weight with a new `axis`. Unless it is shared, it gets that as its axis `at`."""
        axes = [Tied(a.axis + (a.axis >= axis), a.ratio) if isinstance(a, Tied) else a for a in self.axes]
        return replace(self, axes=tuple(axes) if self.shared else (*axes[:at], Tied(axis), *axes[at:]))

    def unstacked(self, axis: int) -> Self:
        """What it is to one slice of the weight, which no longer has `axis`."""
        kept = (a for a in self.axes if not (isinstance(a, Tied) and a.axis == axis))
        axes = (Tied(a.axis - (a.axis > axis), a.ratio) if isinstance(a, Tied) else a for a in kept)
        return replace(self, axes=tuple(axes))
