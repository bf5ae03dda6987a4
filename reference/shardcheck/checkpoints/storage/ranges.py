"""Reading remote files by ranges, so that a byte that is wanted twice in a short while is fetched once.

That happens where a parser steps through a header, and where a checksum runs ahead of another thread.
"""

import bisect
import threading
from collections import OrderedDict, defaultdict
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field
from operator import attrgetter
from typing import TypeAlias

import numpy as np

# Takes a file, a start and a stop.
Fetch: TypeAlias = Callable[[str, int, int], bytes]

# A short read takes this much more on each side, which spans what lies between two of `torch.save`'s tensors.
_MARGIN = 2**11
_SHORT = 2**14
# A tensor cut by columns is read in bands, each a little from every rank. Requests go further, to be fewer.
_AHEAD_TIMES, _MOST_AHEAD = 4, 4 * 2**20
# Kept apart, so that weights push out neither the headers nor weights that their reader has yet to take.
_KEPT_BYTES = {"short": 16 * 2**20, "waiting": 56 * 2**20, "taken": 16 * 2**20}
# Runs that lie closer than this share a request.
_WORTH_SKIPPING = 2**20
_LONGEST_JOINED = 8 * 2**20


@dataclass(eq=False, slots=True)
class _Range:
    file: str
    start: int
    stop: int
    data: Future[bytes] = field(default_factory=Future)
    taken: int = 0


class RangeCache:
    """For any number of threads. One that wants what another is fetching waits for it."""

    def __init__(self, fetch: Fetch) -> None:
        self._fetch, self._lock = fetch, threading.Lock()
        # Each file's, in order and without overlap.
        self._ranges: dict[str, list[_Range]] = defaultdict(list)
        self._by_age: dict[str, OrderedDict[_Range, None]] = {kind: OrderedDict() for kind in _KEPT_BYTES}
        self._bytes = dict.fromkeys(_KEPT_BYTES, 0)

    def pieces(self, file: str, size: int, start: int, stop: int, streaming: bool) -> list[memoryview]:
        """A `streaming` reader takes these bytes for good, and will soon want the next."""
        length = stop - start
        margin = _MARGIN if length < _MARGIN else 0
        ahead = max(min(_AHEAD_TIMES * length, _MOST_AHEAD) - length, margin) if streaming else margin
        with self._lock:
            covering, mine = self._claim(file, size, start, stop, margin, ahead)
        try:
            for each in mine:
                each.data.set_result(self._fetch(file, each.start, each.stop))
        except BaseException as error:
            for each in mine:
                if not each.data.done():
                    each.data.set_exception(error)
            raise
        pieces = [memoryview(r.data.result())[max(start - r.start, 0) : stop - r.start] for r in covering]
        with self._lock:
            for each, piece in zip(covering, pieces, strict=True):
                each.taken += len(piece) * streaming
                if each.taken >= each.stop - each.start and each in self._by_age["waiting"]:
                    self._drop(each, "waiting")
                    self._keep(each, "taken")
        return pieces

    def _claim(
        self, file: str, size: int, start: int, stop: int, behind: int, ahead: int
    ) -> tuple[list[_Range], list[_Range]]:
        """The ranges that hold these bytes, and those of them that are new."""
        known, covering, new = self._ranges[file], [], []
        index = bisect.bisect_right(known, start, key=attrgetter("stop"))
        while start < stop:
            following = known[index].start if index < len(known) else size
            if start < following:
                first = max(start - behind, known[index - 1].stop if index else 0)
                new.append(_Range(file, first, min(stop + ahead, following)))
                known.insert(index, new[-1])
            covering.append(known[index])
            start, index = known[index].stop, index + 1
        for each in new:
            self._keep(each, "short" if each.stop - each.start <= _SHORT else "waiting")
        return covering, new

    def _keep(self, new: _Range, kind: str) -> None:
        self._by_age[kind][new] = None
        self._bytes[kind] += new.stop - new.start
        while self._bytes[kind] > _KEPT_BYTES[kind]:
            old = next(iter(self._by_age[kind]))
            self._drop(old, kind)
            known = self._ranges[old.file]
            del known[bisect.bisect_left(known, old.start, key=attrgetter("start"))]

    def _drop(self, old: _Range, kind: str) -> None:
        del self._by_age[kind][old]
        self._bytes[kind] -= old.stop - old.start


@dataclass(frozen=True)
class RangeReader:
    _cache: RangeCache
    _file: str
    _size: int

    def read(self, start: int, length: int) -> bytes:
        return b"".join(self._cache.pieces(self._file, self._size, start, start + length, streaming=False))

    def read_into(self, start: int, buffer: memoryview) -> None:
        for piece in self._cache.pieces(self._file, self._size, start, start + len(buffer), streaming=True):
            # NumPy lets the other threads run meanwhile.
            np.copyto(np.frombuffer(buffer[: len(piece)], np.uint8), np.frombuffer(piece, np.uint8))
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
