"""Do some boxes hold every element of a tensor exactly once?"""

import itertools
from collections.abc import Iterable
from operator import ne

from shardcheck.contract.errors import Refusal
from shardcheck.tensors.boxes import Box, Shape


def check_coverage(name: str, shape: Shape, boxes: Iterable[Box]) -> None:
    """Takes time in proportion to the number of boxes, which must be non-empty and in bounds.

    Give each corner of a box the weight +1 or -1, flipping the sign for each far side that it lies on.
    The number of boxes that hold an element is the sum of the weights at or before it on every axis.
    So the boxes tile the tensor exactly when all weights cancel, except for 1 at the origin; and at the
    first corner where they do not, the leftover weight is how many holders too many that element has.
    """
    if 0 in shape:
        return
    weights: dict[Shape, int] = {(0,) * len(shape): -1}
    for box in boxes:
        # A corner on the tensor's own far side comes before no element.
        sides = [(a, b) if b < size else (a,) for a, b, size in zip(box.offset, box.stop, shape, strict=True)]
        for corner in itertools.product(*sides):
            far_sides = sum(map(ne, corner, box.offset))
            if weight := weights.pop(corner, 0) + (-1 if far_sides % 2 else 1):
                weights[corner] = weight
    element = min(weights, default=None)
    if element is None:
        return
    if weights[element] < 0:
        raise Refusal(f"no fragment holds element {list(element)} of {name!r}", "coverage_gap")
    raise Refusal(f"more than one fragment holds element {list(element)} of {name!r}", "coverage_overlap")
