"""Are two checkpoints the same model?"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from shardcheck.checkpoints.commands.diff.distances import Tolerance, measure
from shardcheck.checkpoints.commands.diff.hints import find_hints
from shardcheck.checkpoints.commands.diff.operands import Operand, convert, open_operands
from shardcheck.checkpoints.commands.diff.part_findings import Values, describe_parts, excused, lone_parts
from shardcheck.checkpoints.commands.survey import check_chosen
from shardcheck.checkpoints.engine.jobs import Job
from shardcheck.checkpoints.engine.streaming import in_parallel
from shardcheck.checkpoints.engine.workers import Workers
from shardcheck.checkpoints.tensors.selection import Selection
from shardcheck.contract.companion_rules import CompanionRule
from shardcheck.contract.dtypes import FLOATS


def diff(
    first: str | Path,
    second: str | Path,
    statements: Sequence[str] = (),
    reverse: bool = False,
    tolerance: Tolerance | None = None,
    workers: Workers | None = None,
    companions: Sequence[CompanionRule] = (),
    selection: Selection | None = None,
) -> dict[str, Any]:
    """What schemas/diff.schema.json describes. The statements lead from the first to the second."""
    workers, selection = workers or Workers(), selection or Selection()
    (a, b), only_main = open_operands([first, second], selection)
    degrees = convert(a, statements, reverse, b, companions, selection) if statements or companions else []
    return compare(a, b, tolerance, workers, selection, only_main) | ({"degrees": degrees} if degrees else {})


def compare(
    a: Operand,
    b: Operand,
    tolerance: Tolerance | None,
    workers: Workers,
    selection: Selection,
    only_main: bool = False,
) -> dict[str, Any]:
    a.choose(selection)
    b.choose(selection)
    check_chosen(selection, a.document, b.document)
    a.hash(workers)
    b.hash(workers)
    lone = [lone_parts(a.document, b.document), lone_parts(b.document, a.document)]
    missing = sorted(a.tensors.keys() - b.tensors - excused(lone[0]))
    extra = sorted(b.tensors.keys() - a.tensors - excused(lone[1]))
    shared = sorted(a.tensors.keys() & b.tensors)
    unequal = _compare(
        a, b, [name for name in shared if a.tensors[name] != b.tensors[name]], tolerance, workers
    )
    tolerated = {name: entry for name, entry in unequal.items() if tolerance and _is_tolerable(entry)}
    different = {name: entry for name, entry in unequal.items() if name not in tolerated}
    hints = find_hints(a, b, missing, extra, list(different), workers)
    for checkpoint in (each for operand in (a, b) if operand.parts for each in operand.parts.checkpoints):
        checkpoint.source.check_unchanged()
    values = (
        Values.of_main_weights(a.document, b.document)
        if only_main
        else Values.compared(a.document, b.document, excused(lone[0]) | excused(lone[1]), bool(tolerance))
    )
    return {
        "version": 1,
        "equal": not (missing or extra or different or values.different),
        "identical": len(shared) - len(unequal),
        "missing": missing,
        "extra": extra,
        "different": different,
        "tolerated": tolerated,
        "hints": hints,
        "different_values": values.different,
        "parts": describe_parts(
            a.document, b.document, lone, {*missing, *extra, *different, *values.different}
        ),
        "remarks": values.remarks,
        "not_compared": values.unmatched,
        "not_covered": values.not_covered,
    }


def _compare(
    a: Operand, b: Operand, names: list[str], tolerance: Tolerance | None, workers: Workers
) -> dict[str, dict[str, Any]]:
    entries = {name: {"a": a.tensors[name], "b": b.tensors[name]} for name in names}
    if not (a.parts and b.parts):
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
