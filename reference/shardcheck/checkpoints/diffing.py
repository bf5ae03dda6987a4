"""Are two checkpoints the same model?"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from shardcheck.checkpoints.hints import find_hints
from shardcheck.checkpoints.measuring import Tolerance, measure
from shardcheck.checkpoints.sides import Side, convert, open_side
from shardcheck.checkpoints.steps import Job
from shardcheck.checkpoints.streaming import in_parallel
from shardcheck.checkpoints.work import Work
from shardcheck.contract.dtypes import FLOATS


def diff(
    first: Path,
    second: Path,
    statements: Sequence[str] = (),
    reverse: bool = False,
    tolerance: Tolerance | None = None,
    work: Work | None = None,
) -> dict[str, Any]:
    """What schemas/diff.schema.json describes. The statements lead from the first to the second."""
    work = work or Work()
    a, b = open_side(first), open_side(second)
    if statements:
        convert(a, statements, reverse, like=b)
    a.hash(work)
    b.hash(work)
    missing, extra = sorted(a.tensors.keys() - b.tensors), sorted(b.tensors.keys() - a.tensors)
    shared = sorted(a.tensors.keys() & b.tensors)
    unequal = _compare(a, b, [name for name in shared if a.tensors[name] != b.tensors[name]], tolerance, work)
    tolerated = {name: entry for name, entry in unequal.items() if tolerance and _is_tolerable(entry)}
    different = {name: entry for name, entry in unequal.items() if name not in tolerated}
    hints = find_hints(a, b, missing, extra, list(different), work)
    for side in (a, b):
        if side.checkpoint:
            side.checkpoint.source.check_unchanged()
    return {
        "version": 1,
        "equal": not (missing or extra or different),
        "identical": len(shared) - len(unequal),
        "missing": missing,
        "extra": extra,
        "different": different,
        "tolerated": tolerated,
        "hints": hints,
        "not_compared": sorted({name for side in (a, b) for name in side.document.get("not_tensors", ())}),
    }


def _compare(
    a: Side, b: Side, names: list[str], tolerance: Tolerance | None, work: Work
) -> dict[str, dict[str, Any]]:
    entries = {name: {"a": a.tensors[name], "b": b.tensors[name]} for name in names}
    if not (a.checkpoint and b.checkpoint):
        return entries
    alike = [name for name in names if a.tensors[name]["shape"] == b.tensors[name]["shape"]]
    advance = work.progress("Comparing", sum(Job(a.wholes[name]).nbytes for name in alike))

    def add_values(name: str) -> None:
        entries[name]["values"] = measure(a.wholes[name], b.wholes[name], tolerance, advance)

    in_parallel(iter(alike), lambda: add_values, most_threads=2)
    return entries


def _is_tolerable(entry: dict[str, Any]) -> bool:
    """A lossy conversion may change one float dtype for another, but not what kind of number it is."""
    dtypes = {entry["a"]["dtype"], entry["b"]["dtype"]}
    comparable = "values" in entry and (len(dtypes) == 1 or dtypes <= set(FLOATS))
    return comparable and not entry["values"]["beyond_tolerance"]
