"""The table at the end of a run."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from shardcheck.contract.operations import grades_shown
from shardcheck.contract.text import inert
from shardcheck.judge.outcome import FAILURES, SKIPS, VERDICTS
from shardcheck.suite.model_failures import failing_models
from shardcheck.suite.model_summary import model_lines

Result = Mapping[str, Any]
_REASONS_SHOWN = 10


def summary_lines(results: Sequence[Result]) -> Iterator[str]:
    yield from _table(results)
    if known := sum("known_failure" in result and result["verdict"] in FAILURES for result in results):
        yield f"\n{known} of the failures {'is' if known == 1 else 'are'} listed as known"
    yield from (inert(line, keep="\n") for line in model_lines(results))
    yield from _coverage(results)
    reasons = Counter(
        result["message"].partition("\n")[0] for result in results if result["verdict"] in SKIPS
    )
    if reasons:
        yield "\nskipped, by reason:"
    for reason, count in reasons.most_common(_REASONS_SHOWN):
        yield f"{count:5}  {inert(reason)[:150]}"
    if rest := reasons.most_common()[_REASONS_SHOWN:]:
        yield f"{sum(count for _, count in rest):5}  for {len(rest)} other reasons; -rs lists them"
    yield from (inert(line, keep="\n") for line in failing_models(results))


def _coverage(results: Sequence[Result]) -> Iterator[str]:
    passes = [result for result in results if result["verdict"] == "pass"]
    for key, title in (("judged", "judged"), ("not_judged", "not judged")):
        counts = Counter(what for result in passes for what in result.get(key, ()))
        if counts:
            listed = "; ".join(
                f"{inert(what)} ({count})" for what, count in counts.most_common(_REASONS_SHOWN)
            )
            if (more := len(counts) - _REASONS_SHOWN) > 0:
                listed += f"; and {more} more, which --impl-report lists"
            yield "\n" * (key == "judged") + f"{title} in the passes: {listed}"


def _table(results: Sequence[Result]) -> Iterator[str]:
    """Passes out of cases for each grade, and then what became of the rest."""
    families: dict[str, list[Result]] = defaultdict(list)
    for result in results:
        families[result["case"].partition("/")[0]].append(result)
    grades = grades_shown(result["grade"] for result in results)
    rows = [["family", *grades, "not passed"]]
    for family, members in [*sorted(families.items()), ("total", results)]:
        graded = [[result["verdict"] for result in members if result["grade"] == grade] for grade in grades]
        counts = Counter(result["verdict"] for result in members)
        rest = ", ".join(f"{counts[verdict]} {verdict}" for verdict in VERDICTS[1:] if counts[verdict])
        rows.append([family, *(f"{v.count('pass')}/{len(v)}" if v else "-" for v in graded), rest])
    width = max(len(row[0]) for row in rows)
    for family, *cells, rest in rows:
        yield f"{family:{width}}{''.join(f'{cell:>11}' for cell in cells)}   {rest}".rstrip()
