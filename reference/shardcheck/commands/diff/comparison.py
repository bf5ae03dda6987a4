"""Are two checkpoints the same model?"""

import math
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from shardcheck.checkpoints.engine.verification import verified
from shardcheck.checkpoints.engine.workers import Workers
from shardcheck.checkpoints.tensors.selection import Selection
from shardcheck.commands.diff.as_loaded import Findings, as_loaded
from shardcheck.commands.diff.configs import settle_configs
from shardcheck.commands.diff.distances import Tally, Tolerance, measure
from shardcheck.commands.diff.hints import explain_differences
from shardcheck.commands.diff.operands import Operand, open_operands
from shardcheck.commands.diff.part_findings import (
    Values,
    describe_parts,
    excused,
    lone_parts,
    unchecked,
    without,
)
from shardcheck.commands.survey import TENSOR_TABLES, check_chosen
from shardcheck.layouts.companion_rules import CompanionRule
from shardcheck.tensors.dtypes import FLOATS, itemsize


def diff(
    first: str | Path,
    second: str | Path,
    statements: Sequence[str] = (),
    reverse: bool = False,
    tolerance: Tolerance | None = None,
    workers: Workers | None = None,
    companions: Sequence[CompanionRule] = (),
    selection: Selection | None = None,
    hashes: bool = True,
) -> dict[str, Any]:
    """What schemas/diff.schema.json describes. The statements lead from the first to the second."""
    workers, selection = workers or Workers(), selection or Selection()
    (a, b), only_main = open_operands([first, second], selection)
    degrees = []
    # Both imports bring the statement language, which takes longer than most diffs of small files.
    if statements or companions:
        from shardcheck.commands.diff.through_statements import convert

        degrees = convert(a, statements, reverse, b, companions, selection)
    result = compare(a, b, tolerance, workers, selection, only_main, hashes)
    if result["missing"] and result["extra"] and not (statements or companions or tolerance):
        from shardcheck.commands.diff.proposing import proposed

        result |= proposed(a, b, result)
    return result | ({"degrees": degrees} if degrees else {})


def compare(
    a: Operand,
    b: Operand,
    tolerance: Tolerance | None,
    workers: Workers,
    selection: Selection,
    only_main: bool = False,
    hashes: bool = True,
    by_values: Callable[[str, set[str]], bool] = lambda *_: False,
) -> dict[str, Any]:
    """Without `hashes`, tensors that differ may lack their sha256, which costs more than the rest.

    `by_values` says, of a name and its two dtypes, whether the same values will do.
    """
    settle_configs(a.survey(), b.survey(), selection, may_cast=bool(tolerance))
    loaded = Findings() if only_main else as_loaded(a, b, selection)
    names = ([name for table in TENSOR_TABLES for name in each.document.get(table, ())] for each in (a, b))
    for side, chosen in zip((a, b), selection.for_sides(*names), strict=True):
        side.choose(chosen)
    check_chosen(selection, a.document, b.document)
    a.document, b.document = (without(each.document, loaded.settled) for each in (a, b))
    lone = [lone_parts(a.document, b.document), lone_parts(b.document, a.document)]
    missing = sorted(a.tensors.keys() - b.tensors - excused(lone[0]))
    extra = sorted(b.tensors.keys() - a.tensors - excused(lone[1]))
    shared = sorted(a.tensors.keys() & b.tensors)
    tallies = _read_both(a, b, shared, tolerance, workers)
    identical = len(shared) - len(tallies)
    same = {
        name
        for name, tally in tallies.items()
        if tally and not tally.different and by_values(name, {each.tensors[name]["dtype"] for each in (a, b)})
    }
    tallies = {name: tally for name, tally in tallies.items() if name not in same}
    if hashes:
        a.hash(workers, tallies)
        b.hash(workers, tallies)
    unequal = {
        name: {"a": a.tensors[name], "b": b.tensors[name]}
        | ({"values": tally.values(a.wholes[name].info.shape)} if tally else {})
        for name, tally in tallies.items()
    }
    tolerated = {name: entry for name, entry in unequal.items() if tolerance and _is_tolerable(entry)}
    different = {name: entry for name, entry in unequal.items() if name not in tolerated}
    findings = explain_differences(a, b, missing, extra, {n: tallies[n] for n in different}, workers)
    for checkpoint in a.checkpoints + b.checkpoints:
        checkpoint.source.check_unchanged()
    values = (
        Values.of_main_weights(a.document, b.document)
        if only_main
        else Values.compared(a.document, b.document, excused(lone[0]) | excused(lone[1]))
    )
    return {
        "version": 1,
        "equal": not (missing or extra or different or values.different or loaded.different or loaded.faults),
        "identical": identical,
        **({"same_values": sorted(same)} if same else {}),
        "missing": missing,
        "extra": extra,
        "different": different,
        "tolerated": tolerated,
        "hints": [finding.hint for finding in findings.values()],
        "causes": {name: finding.cause for name, finding in findings.items() if finding.cause},
        "different_values": values.different | loaded.different,
        "faults": loaded.faults,
        "parts": describe_parts(
            a.document, b.document, lone, {*missing, *extra, *different, *values.different}
        )
        | loaded.parts,
        "remarks": values.remarks,
        "not_compared": values.unmatched,
        "not_covered": values.not_covered,
        # The verdict's own line says these. Whoever leaves something out adds a short noun phrase.
        "unchecked": unchecked((a.document, b.document), lone, values) + loaded.unchecked,
        "advice": loaded.advice,
    }


def _read_both(
    a: Operand, b: Operand, shared: list[str], tolerance: Tolerance | None, workers: Workers
) -> dict[str, Tally | None]:
    """The tensors that are not identical, with a tally where there are values to compare.

    Every part is checked on the way, also one of which nothing is wanted.
    """
    with ExitStack() as checks:
        for checkpoint in reversed(a.checkpoints + b.checkpoints):
            checks.enter_context(verified(checkpoint, workers))
        if not (a.parts and b.parts):
            a.hash(workers, a.tensors)
            b.hash(workers, b.tensors)
            return {name: None for name in shared if a.tensors[name] != b.tensors[name]}
        alike = a.in_stored_order(
            name for name in shared if a.tensors[name]["shape"] == b.tensors[name]["shape"]
        )
        pairs = [(a.wholes[name], b.wholes[name]) for name in alike]
        size = sum(math.prod(whole.info.shape) * itemsize(whole.info.dtype) for whole, _ in pairs)
        tallies = dict(
            zip(alike, measure(pairs, tolerance, workers.progress("Comparing", size)), strict=True)
        )
    return {
        name: tallies.get(name)
        for name in shared
        if a.wholes[name].info != b.wholes[name].info or tallies[name].different
    }


def _is_tolerable(entry: dict[str, Any]) -> bool:
    """A lossy conversion may change one float dtype for another, but not what kind of number it is."""
    dtypes = {entry["a"]["dtype"], entry["b"]["dtype"]}
    comparable = "values" in entry and (len(dtypes) == 1 or dtypes <= set(FLOATS))
    return comparable and not entry["values"]["beyond_tolerance"]
