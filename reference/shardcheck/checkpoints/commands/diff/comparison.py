"""Are two checkpoints the same model?"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from shardcheck.checkpoints.commands.diff.distances import Tolerance, measure
from shardcheck.checkpoints.commands.diff.hints import find_hints
from shardcheck.checkpoints.commands.diff.operands import Operand, convert, open_operand
from shardcheck.checkpoints.engine.jobs import Job
from shardcheck.checkpoints.engine.streaming import in_parallel
from shardcheck.checkpoints.engine.workers import Workers
from shardcheck.contract.companion_rules import CompanionRule
from shardcheck.contract.dtypes import FLOATS


def diff(
    first: Path,
    second: Path,
    statements: Sequence[str] = (),
    reverse: bool = False,
    tolerance: Tolerance | None = None,
    workers: Workers | None = None,
    companions: Sequence[CompanionRule] = (),
) -> dict[str, Any]:
    """What schemas/diff.schema.json describes. The statements lead from the first to the second."""
    workers = workers or Workers()
    a, b = open_operand(first), open_operand(second)
    degrees = convert(a, statements, reverse, b, companions) if statements or companions else []
    a.hash(workers)
    b.hash(workers)
    missing, extra = sorted(a.tensors.keys() - b.tensors), sorted(b.tensors.keys() - a.tensors)
    shared = sorted(a.tensors.keys() & b.tensors)
    unequal = _compare(
        a, b, [name for name in shared if a.tensors[name] != b.tensors[name]], tolerance, workers
    )
    tolerated = {name: entry for name, entry in unequal.items() if tolerance and _is_tolerable(entry)}
    different = {name: entry for name, entry in unequal.items() if name not in tolerated}
    hints = find_hints(a, b, missing, extra, list(different), workers)
    for operand in (a, b):
        if operand.checkpoint:
            operand.checkpoint.source.check_unchanged()
    return {
        "version": 1,
        "equal": not (missing or extra or different),
        "identical": len(shared) - len(unequal),
        "missing": missing,
        "extra": extra,
        "different": different,
        "tolerated": tolerated,
        "hints": hints,
        **({"degrees": degrees} if degrees else {}),
        "not_compared": sorted(
            {name for operand in (a, b) for name in operand.document.get("not_tensors", ())}
        ),
    }


def _compare(
    a: Operand, b: Operand, names: list[str], tolerance: Tolerance | None, workers: Workers
) -> dict[str, dict[str, Any]]:
    entries = {name: {"a": a.tensors[name], "b": b.tensors[name]} for name in names}
    if not (a.checkpoint and b.checkpoint):
        return entries
    alike = [name for name in names if a.tensors[name]["shape"] == b.tensors[name]["shape"]]
    advance = workers.progress("Comparing", sum(Job(a.wholes[name]).nbytes for name in alike))

    def add_values(name: str) -> None:
        entries[name]["values"] = measure(a.wholes[name], b.wholes[name], tolerance, advance)

    in_parallel(iter(alike), lambda: add_values, most_threads=2)
    return entries


def _is_tolerable(entry: dict[str, Any]) -> bool:
    """A lossy conversion may change one float dtype for another, but not what kind of number it is."""
    dtypes = {entry["a"]["dtype"], entry["b"]["dtype"]}
    comparable = "values" in entry and (len(dtypes) == 1 or dtypes <= set(FLOATS))
    return comparable and not entry["values"]["beyond_tolerance"]
