"""`diff` puts its streamed tensors to the engine in `shardcheck.compare`, which says why they differ."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache

from shardcheck.checkpoints.engine.pairing import side_by_side
from shardcheck.checkpoints.engine.streaming import in_parallel, read_range
from shardcheck.checkpoints.engine.workers import Workers
from shardcheck.checkpoints.tensors.outputs import Output, cast, permuted
from shardcheck.commands.diff.distances import Tally
from shardcheck.commands.diff.operands import Operand
from shardcheck.commands.digest import stored_at
from shardcheck.compare.causes import Finding
from shardcheck.compare.engine import Labour, T, explain
from shardcheck.compare.numbers import same_bits
from shardcheck.compare.pair import Pair, Scan
from shardcheck.compare.tensor import Tensor
from shardcheck.tensors.boxes import TensorInfo
from shardcheck.tensors.dtypes import Array, itemsize


class Streamed(Tensor):
    has_values = True

    def __init__(self, whole: Output, sha256: str | None = None) -> None:
        super().__init__(whole.info, sha256)
        self.whole = whole

    def read(self, start: int, stop: int, room: Array | None = None) -> Array:
        return read_range(self.whole, start, stop, room)

    def permuted(self, order: Sequence[int]) -> Tensor:
        return Streamed(permuted(self.whole, order))

    def cast(self, dtype: str) -> Tensor:
        return Streamed(cast(self.whole, dtype))

    def has_bits_of(self, other: Tensor) -> bool:
        if not isinstance(other, Streamed) or self.shape != other.shape:
            return super().has_bits_of(other)
        verdicts: set[bool] = set()
        side_by_side([(self.whole, other.whole)], lambda: lambda _, __, x, y: verdicts.add(same_bits(x, y)))
        return False not in verdicts


class _OnThreads(Labour):
    def __init__(self, workers: Workers, nbytes: int) -> None:
        self._workers = workers
        # Hashing comes first, and has the progress bar until then.
        self._start = cache(lambda: workers.progress("Looking for a cause", nbytes))

    def add_hashes(self, tensors: Sequence[Tensor]) -> None:
        wanted = [each for each in tensors if isinstance(each, Streamed) and not each.sha256]
        wanted.sort(key=lambda each: stored_at(each.whole))
        hashes = self._workers.sha256("Hashing", [each.whole for each in wanted])
        for tensor, sha256 in zip(wanted, hashes, strict=True):
            tensor.sha256 = sha256

    def for_each(self, tasks: Iterable[T], work: Callable[[T], object]) -> None:
        def take(task: T) -> None:
            work(task)

        in_parallel(iter(tasks), lambda: take, most_threads=2)

    def done_with(self, tensor: Tensor) -> None:
        self._start()(tensor.nbytes)


def explain_differences(
    first: Operand,
    second: Operand,
    missing: Sequence[str],
    extra: Sequence[str],
    different: Mapping[str, Tally | None],
    workers: Workers,
) -> dict[str, Finding]:
    if not (extra or different):
        return {}
    a, b = _tensors(first), _tensors(second)
    pairs = {name: Pair(a[name], b[name], _scan(tally, a[name])) for name, tally in different.items()}
    labour = _OnThreads(workers, sum(b[name].nbytes for name in different))
    return dict(sorted(explain(a, b, missing, extra, pairs, labour=labour).items()))


def _tensors(side: Operand) -> dict[str, Tensor]:
    return {
        name: Streamed(side.wholes[name], entry.get("sha256"))
        if side.wholes
        else Tensor(TensorInfo(tuple(entry["shape"]), entry["dtype"]), entry["sha256"])
        for name, entry in side.tensors.items()
    }


def _scan(tally: Tally | None, tensor: Tensor) -> Scan | None:
    if not tally:
        return None
    first = tally.first[0] // tally.held if tally.first else None
    return Scan(tally.different, first, tally.surplus % 256 ** itemsize(tensor.dtype) == 0, tally.fits)
