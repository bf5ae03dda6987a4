"""Reading remote files by ranges, so that a byte that is wanted twice in a short while is fetched once.

That happens where a parser steps through a header, and where a checksum runs ahead of another thread.
"""

import bisect
import threading
from collections import defaultdict, deque
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field
from operator import attrgetter
from typing import TypeAlias

# Takes a file, a start and a stop.
Fetch: TypeAlias = Callable[[str, int, int], bytes]

# A short read takes this much more on each side, which spans what lies between two of `torch.save`'s tensors.
_MARGIN = 2**11
_SHORT = 2**14
# Short ranges are kept apart from long ones, or the weights would push the headers out.
_KEPT_BYTES = {"short": 16 * 2**20, "long": 32 * 2**20}
# Runs that lie closer than this share a request.
_WORTH_SKIPPING = 2**20
_LONGEST_JOINED = 8 * 2**20


@dataclass(eq=False, slots=True)
class _Range:
    file: str
    start: int
    stop: int
    data: Future[bytes] = field(default_factory=Future)


class RangeCache:
    """For any number of threads. One that wants what another is fetching waits for it."""

    def __init__(self, fetch: Fetch) -> None:
        self._fetch, self._lock = fetch, threading.Lock()
        # Each file's, in order and without overlap.
        self._ranges: dict[str, list[_Range]] = defaultdict(list)
        self._by_age: dict[str, deque[_Range]] = {kind: deque() for kind in _KEPT_BYTES}
        self._bytes = dict.fromkeys(_KEPT_BYTES, 0)

    def pieces(self, file: str, size: int, start: int, stop: int) -> list[memoryview]:
        with self._lock:
            covering, mine = self._claim(file, size, start, stop)
        try:
            for each in mine:
                each.data.set_result(self._fetch(file, each.start, each.stop))
        except BaseException as error:
            for each in mine:
                if not each.data.done():
                    each.data.set_exception(error)
            raise
        return [memoryview(r.data.result())[max(start - r.start, 0) : stop - r.start] for r in covering]

    def _claim(self, file: str, size: int, start: int, stop: int) -> tuple[list[_Range], list[_Range]]:
        """The ranges that hold these bytes, and those of them that are new."""
        known, covering, new = self._ranges[file], [], []
        index = bisect.bisect_right(known, start, key=attrgetter("stop"))
        margin = _MARGIN if stop - start < _MARGIN else 0
        while start < stop:
            following = known[index].start if index < len(known) else size
            if start < following:
                first = max(start - margin, known[index - 1].stop if index else 0)
                new.append(_Range(file, first, min(stop + margin, following)))
                known.insert(index, new[-1])
            covering.append(known[index])
            start, index = known[index].stop, index + 1
        for each in new:
            self._keep(each)
        return covering, new

    def _keep(self, new: _Range) -> None:
        kind = "short" if new.stop - new.start <= _SHORT else "long"
        self._by_age[kind].append(new)
        self._bytes[kind] += new.stop - new.start
        while self._bytes[kind] > _KEPT_BYTES[kind]:
            old = self._by_age[kind].popleft()
            self._bytes[kind] -= old.stop - old.start
            known = self._ranges[old.file]
            del known[bisect.bisect_left(known, old.start, key=attrgetter("start"))]


@dataclass(frozen=True)
class RangeReader:
    _cache: RangeCache
    _file: str
    _size: int

    def read(self, start: int, length: int) -> bytes:
        return b"".join(self._cache.pieces(self._file, self._size, start, start + length))

    def read_into(self, start: int, buffer: memoryview) -> None:
        for piece in self._cache.pieces(self._file, self._size, start, start + len(buffer)):
            buffer[: len(piece)] = piece
            buffer = buffer[len(piece) :]

    def read_runs(self, starts: list[int], length: int, buffer: memoryview) -> None:
        groups: list[list[int]] = []
        for start in starts:
            is_near = groups and 0 <= start - groups[-1][-1] <= length + _WORTH_SKIPPING
            if is_near and start - groups[-1][0] < _LONGEST_JOINED:
                groups[-1].append(start)
            else:
                groups.append([start])
        for group in groups:
            data = memoryview(self.read(group[0], group[-1] + length - group[0]))
            for start in group:
                buffer[:length] = data[start - group[0] :][:length]
                buffer = buffer[length:]
