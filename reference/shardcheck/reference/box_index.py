"""Finding the boxes that meet a query without looking at them all."""

from collections.abc import Iterator
from typing import Generic, TypeVar

from shardcheck.reference.geometry import intersection
from shardcheck.tensors.boxes import Box

T = TypeVar("T")
_LEAF_SIZE = 8


class BoxIndex(Generic[T]):
    """A tree over boxes. Each node splits them on the axis that has the most distinct offsets."""

    def __init__(self, items: list[tuple[Box, T]]) -> None:
        self._items = items
        self._halves: tuple[BoxIndex[T], BoxIndex[T]] | None = None
        if len(items) <= _LEAF_SIZE:
            return
        offsets = [set(column) for column in zip(*(box.offset for box, _ in items), strict=True)]
        if all(len(each) == 1 for each in offsets):
            return
        axis = self._axis = max(range(len(offsets)), key=lambda axis: len(offsets[axis]))
        self._high_start = sorted(offsets[axis])[len(offsets[axis]) // 2]
        low = [item for item in items if item[0].offset[axis] < self._high_start]
        high = [item for item in items if item[0].offset[axis] >= self._high_start]
        self._low_stop = max(box.offset[axis] + box.extent[axis] for box, _ in low)
        self._items, self._halves = [], (BoxIndex(low), BoxIndex(high))

    def meeting(self, query: Box) -> Iterator[tuple[Box, T]]:
        """Each item that shares elements with the query, and the shared box."""
        waiting = [self]
        while waiting:
            node = waiting.pop()
            for box, item in node._items:
                if shared := intersection(box, query):
                    yield shared, item
            if node._halves:
                start = query.offset[node._axis]
                if start + query.extent[node._axis] > node._high_start:
                    waiting.append(node._halves[1])
                if start < node._low_stop:
                    waiting.append(node._halves[0])
