"""The scoreboard as Markdown. Runs are given by the names of their rows."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from scripts.scoreboard import matrix
from scripts.scoreboard.catalogue import CONFIRMED, ROWS, Fault
from scripts.scoreboard.causes import Causes

from shardcheck.corpus.discovery import Corpus
from shardcheck.report.markdown import escape, table
from shardcheck.report.runs import NOT_CHECKED, Run, Tally

Runs = Mapping[str, Run]
STALE = "†"


def render(runs: Runs, outcomes: Mapping[str, str], corpus: Corpus, unfinished: Sequence[str] = ()) -> str:
    causes, ports = Causes(runs, outcomes), matrix.ports(runs)
    architectures = {name for port in ports.values() for name in port}
    blocks = [
        "# Scoreboard",
        f"This page shows how {len(ports)} converters and engines do on {len(architectures)} architectures, "
        f"on a CPU. We found **{len(causes.counted)} distinct, undisputed faults** in "
        f"{len({fault.library for fault in causes.counted})} libraries, and "
        f"[{len(causes.published)} of them touch a published model](#faults-that-touch-a-published-model). "
        "The models are tiny, and the layouts are chosen to be awkward, so a count of failures is not a "
        "rate in real use.",
        *_gaps(runs, unfinished),
        *matrix.render(ports, causes),
        *_faults(causes, outcomes),
        *_other_causes(causes),
        *_rows(runs, corpus),
        "## Measuring it again",
        "```sh\n"
        "tox -e scoreboard                    # measure whatever is missing, and write this page\n"
        "tox -e scoreboard -- --again mlx-lm  # measure one row, script or environment again\n"
        "```",
        "The first run takes about an hour of CPU time. It needs cmake, a C++ compiler and micromamba for "
        "llama.cpp, and for mcore-bridge a Python 3.12, which `SHARDCHECK_PYTHON312` may name.",
        "The reports are kept in `build/scoreboard`, with `scoreboard.html`, which shows every case. Each "
        "environment is built with the versions that its scripts name, and is deleted after use. "
        "`--python` names one that you have already. The rows are described in "
        "`scripts/scoreboard/rows.toml`, and the faults in `findings/faults.toml`.",
    ]
    return "\n\n".join(blocks) + "\n"


def _gaps(runs: Runs, unfinished: Sequence[str]) -> Iterator[str]:
    if absent := [name for name in ROWS if name not in runs]:
        yield f"**Not measured:** {', '.join(absent)}."
    if unfinished:
        yield f"**Measured only in part:** {', '.join(unfinished)}."


def _faults(causes: Causes, outcomes: Mapping[str, str]) -> Iterator[str]:
    effects = Counter(fault.effect for fault in causes.counted)

    def row(fault: Fault) -> list[str]:
        headline = escape(fault.headline.replace("`", ""))
        first, *more = (f"../findings/{script}.py" for script in fault.scripts)
        links = "".join(f" [Another script]({path})." for path in more)
        return [f"[{causes.numbers[fault]}]({first})", fault.library, headline + links]

    yield "## Faults"
    yield (
        f"A fault is one cause: {effects['wrong data']} give wrong data, and {effects['raises']} raise on "
        "valid input. Its number leads to a script that uses the library alone, and that showed the fault "
        "in the version that it names. Undisputed means that we found no sign that the behaviour is meant, "
        "and not that the maintainers have confirmed it. We know of an upstream report for "
        f"{sum(bool(fault.reports) for fault in causes.counted)}, and did not search for every one."
    )
    yield "### Faults that touch a published model"
    yield (
        "The scripts run tiny models, so each row says how we know that a published one is affected. "
        '"Architecture" means that every model of that kind in transformers has what the fault needs. '
        '"Default config" means that the default config has it, which transformers gives as that model\'s.'
    )
    rows = ([*row(f), _linked(f.published), _notes(f, outcomes)] for f in causes.published)
    yield table(["No.", "Library", "Fault", "Model, and how we know", "Notes"], rows)
    for title, faults in (("Other faults", causes.unpublished), ("Not counted", causes.uncounted)):
        yield f"### {title}"
        yield table(["No.", "Library", "Fault", "Notes"], ([*row(f), _notes(f, outcomes)] for f in faults))


def _notes(fault: Fault, outcomes: Mapping[str, str]) -> str:
    words = [f"**{fault.standing.capitalize()}.**"] * (fault.standing != "undisputed")
    shown = sorted({outcomes.get(script, "not run") for script in fault.scripts} - {CONFIRMED})
    words += [f"**{outcome.capitalize()}.**" for outcome in shown]
    words += [f"Known: {', '.join(fault.reports)}."] * bool(fault.reports)
    return _linked(" ".join([*words, fault.note]).strip())


def _linked(text: str) -> str:
    return re.sub(r"([\w-]+/[\w.-]+)#(\d+)", r"[\g<0>](https://github.com/\1/issues/\2)", text)


def _other_causes(causes: Causes) -> Iterator[str]:
    yield "## Other causes"
    yield "These have no script, and are not counted. Many are sizes or names that a port takes as fixed."
    rows = (
        [str(causes.numbers[name, reason]), name, _prose(reason), f"`{results[0].case}`"]
        for (name, reason), results in causes.others.items()
    )
    yield from _folded(f"{len(causes.others)} causes", table(["No.", "Port", "Cause", "For example"], rows))


def _prose(reason: str) -> str:
    """A known failure's reason is plain text, but for its code in backticks."""
    return "`".join(part if index % 2 else escape(part) for index, part in enumerate(reason.split("`")))


def _folded(summary: str, block: str) -> Iterator[str]:
    yield from (f"<details><summary>{summary}</summary>", block, "</details>")


def _rows(runs: Runs, corpus: Corpus) -> Iterator[str]:
    stale = {name for name, run in runs.items() if run.corpus_digest != corpus.digest}
    yield "## What each row runs"
    yield (
        "No library's code is changed. A row names any stand-in that it needs, as for a GPU call, and none "
        "replaces code that moves weights. Rows that are not in the matrix work on single tensors, layouts "
        "or adapters. The counts are of cases. Not checked means that a library accepted invalid input, or "
        "crashed on it. Few promise such checks, so these are not counted as failures here, and the "
        "[known failures](../conformance/shardcheck/impls/known_failures) describe each."
    )
    digest = corpus.digest.removeprefix("sha256:")[:12]
    older = f" {STALE} marks a row that was measured on an earlier one." * bool(stale)
    yield f"The corpus is `{digest}`, of {len(corpus.cases)} cases.{older}"
    rows = (
        [name + STALE * (name in stale), escape(run.version), *_counts(run.tally()), *_scope(name)]
        for name, run in runs.items()
    )
    header = ["Row", "Version", "Passed", "Failed", "Not checked", "Runs", "Leaves out, or stands in for"]
    yield from _folded(f"{len(runs)} rows", table(header, rows))


def _scope(name: str) -> tuple[str, str]:
    return ROWS[name].runs, ROWS[name].leaves_out


def _counts(tally: Tally) -> list[str]:
    return [str(count or "") for count in (tally["pass"], tally.failed, tally[NOT_CHECKED])]
