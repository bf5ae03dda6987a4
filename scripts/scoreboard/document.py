"""The scoreboard as Markdown. Runs are given by the names of their rows."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

from scripts.scoreboard.catalogue import CONFIRMED, FAULTS, ROWS, Fault

from shardcheck.corpus.discovery import Corpus
from shardcheck.forms.form import Form
from shardcheck.judge.outcome import FAILURES, SKIPS
from shardcheck.models.catalogue import ARCHITECTURES, models_named
from shardcheck.report.markdown import escape, table
from shardcheck.report.runs import NOT_CHECKED, Result, Run, Tally

Runs = Mapping[str, Run]
STALE = "†"
_STANDINGS = {script: fault.standing for fault in FAULTS for script in fault.scripts}


def render(runs: Runs, outcomes: Mapping[str, str], corpus: Corpus) -> str:
    stale = {name: run for name, run in runs.items() if run.corpus_digest != corpus.digest}
    marked = {name + STALE * (name in stale): run for name, run in runs.items()}
    counted = [fault for fault in FAULTS if is_counted(fault, outcomes)]
    digest = corpus.digest.removeprefix("sha256:")[:12]
    blocks = [
        "# Scoreboard",
        f"How real libraries do on corpus `{digest}`, of {len(corpus.cases)} cases, on a CPU. "
        f"There are **[{len(counted)} distinct, undisputed faults](#faults)** in "
        f"{len({fault.library for fault in counted})} libraries. "
        "Each row tests [a part of its library](#what-each-row-runs), on small models and layouts that are "
        "chosen to be awkward, so a count of failures is not a rate in real use.",
        *_gaps(runs, stale),
        *_whole_models(marked),
        *_faults(outcomes),
        *_totals(marked),
        *_scopes(runs),
        *_not_checked(marked),
        "## Measuring it again",
        "`tox -e scoreboard` runs everything and writes this page, and an HTML page with every case as "
        "`build/scoreboard/scoreboard.html`. Run `shardcheck setup-llama-cpp` once before. "
        "`tox -e scoreboard -- NAME` measures one row again and keeps the others. The rows are described in "
        "`scripts/scoreboard/rows.toml`, and the faults in `findings/faults.toml`.",
    ]
    return "\n\n".join(blocks) + "\n"


def is_counted(fault: Fault, outcomes: Mapping[str, str]) -> bool:
    return fault.standing == "undisputed" and CONFIRMED in map(outcomes.get, fault.scripts)


def _gaps(runs: Runs, stale: Runs) -> Iterator[str]:
    if stale:
        listed = ", ".join(f"{name} (`{run.corpus}`)" for name, run in stale.items())
        yield f"{STALE} **Measured on another corpus**, and not on this one: {listed}."
    if absent := [name for name in ROWS if name not in runs]:
        yield f"**Not measured:** {', '.join(absent)}."


def _whole_models(runs: Runs) -> Iterator[str]:
    architecture_of = {spec.name: a.name for a in ARCHITECTURES for spec in models_named(a.name)}
    cells: dict[tuple[str, str, str], dict[str, Tally]] = defaultdict(lambda: defaultdict(Tally))
    for name, run in runs.items():
        for result in run.results.values():
            judged = result.model and result.grade == "values" and result.verdict not in SKIPS
            if judged and name.removesuffix(STALE) != "reference":
                row = cells[name, _kind(result.source_form), _kind(result.target_form)]
                row[architecture_of[result.model]][result.verdict] += 1
    columns = [architecture.name for architecture in ARCHITECTURES]
    yield "## Converters of whole models"
    yield (
        "Each converter gets valid checkpoints of small [models](reference/models.md) in its forms. "
        "✓ means that all of that many cases came out right. **Wrong** means other tensors than it should "
        "give, and no error. An empty cell had no case that the converter takes."
    )
    rows = ([*map(escape, key), *(_cell(row[column]) for column in columns)] for key, row in cells.items())
    yield table(["Converter", "From", "To", *columns], rows)
    yield "### When they fail"
    rows = (
        [name, reason, _count(results), _listed(r.model for r in results), _example(results[0])]
        for name, reason, results in _by_reason(runs, lambda r: bool(r.model) and r.standing in FAILURES)
    )
    yield table(["Converter", "Cause", "Cases", "Models", "For example"], rows)


def _example(result: Result) -> str:
    return f"`{result.case}`, from `{result.source_form}` to `{result.target_form}`"


def _kind(form: str) -> str:
    """The form without its sizes."""
    parsed = Form.parse(form)
    return str(Form(parsed.name, parsed.extras))


def _cell(tally: Tally) -> str:
    if not tally.failed:
        return f"✓ {tally.total()}" if tally else ""
    return f"{_failures(tally)} of {tally.total()}"


def _failures(tally: Tally) -> str:
    wrong, raised = tally["wrong"], tally.failed - tally["wrong"]
    return ", ".join([f"**{wrong} wrong**"] * bool(wrong) + [f"{raised} raised"] * bool(raised))


def _count(results: Sequence[Result]) -> str:
    return _failures(Tally(result.standing for result in results))


def _listed(names: Iterable[str]) -> str:
    return escape(", ".join(sorted({*names})))


def _faults(outcomes: Mapping[str, str]) -> Iterator[str]:
    counted = [fault for fault in FAULTS if is_counted(fault, outcomes)]
    effects = Counter(fault.effect for fault in counted)
    header = ["Library", "Fault", "Effect", "Standing", "Script"]
    yield "## Faults"
    yield (
        f"A row is one cause: {effects['wrong data']} give wrong data, and {effects['raises']} raise on "
        "valid input. Each has a script that uses the library alone, prints what it expected and got, and "
        "exits 1 while the fault is there. Undisputed means that we found no sign that the behaviour is "
        "meant, and not that the maintainers have confirmed it. "
        f"{sum(bool(fault.reports) for fault in counted)} were already known upstream."
    )
    yield table(header, (_fault_row(fault, outcomes) for fault in counted))
    if others := [fault for fault in FAULTS if fault not in counted]:
        yield "### Not counted"
        yield table(header, (_fault_row(fault, outcomes) for fault in others))


def _fault_row(fault: Fault, outcomes: Mapping[str, str]) -> list[str]:
    words = [] if fault.standing == "undisputed" else [f"**{fault.standing.capitalize()}.**"]
    if fault.reports:
        words.append(f"Known: {', '.join(fault.reports)}.")
    standing = " ".join([*(words or ["No report found."]), fault.note]).strip()
    linked = re.sub(r"([\w-]+/[\w.-]+)#(\d+)", r"[\g<0>](https://github.com/\1/issues/\2)", standing)
    scripts = (f"[{outcomes.get(script, 'not run')}](../findings/{script}.py)" for script in fault.scripts)
    return [fault.library, escape(fault.headline.replace("`", "")), fault.effect, linked, ", ".join(scripts)]


def _totals(runs: Runs) -> Iterator[str]:
    yield "## All cases"
    yield (
        "These include single tensors, layouts and adapters. An implementation declines what its library "
        "cannot be told, so a low count means a narrow job. A converter also gets cases that are made for "
        "its forms, beyond the corpus. A refusal counts as declined if the valid twin did not pass."
    )
    rows = []
    for name, run in runs.items():
        valid, every = run.tally("values"), run.tally()
        counts = (every["pass"] - valid["pass"], every[NOT_CHECKED], sum(every[skip] for skip in SKIPS))
        cells = (_failures(every), *(str(count or "") for count in counts))
        rows.append([name, escape(run.version), str(valid["pass"]), *cells])
    header = ["Implementation", "Version", "Right", "Failed", "Rightly refused", "Not checked", "Declined"]
    yield table(header, rows)
    yield "### Failures outside whole models"
    failures = (
        [name, reason, _count(results), f"`{results[0].case}`"]
        for name, reason, results in _by_reason(runs, lambda r: not r.model and r.standing in FAILURES)
    )
    yield table(["Implementation", "Cause", "Cases", "For example"], failures)


def _scopes(runs: Runs) -> Iterator[str]:
    yield "## What each row runs"
    yield (
        "Unless a row says that it saves, shardcheck writes the checkpoint that the library reads. "
        "No stand-in replaces code that moves weights. A refusal is an error of a type that the library's "
        "own checks or its reading of a file raise. A bare `KeyError` is none, but DCP wraps every error in "
        "a `CheckpointException`, which counts whatever it holds."
    )
    rows = ([name, row.runs, row.leaves_out] for name, row in ROWS.items() if name in runs)
    yield table(["Implementation", "Runs", "Leaves out, or stands in for"], rows)


def _not_checked(runs: Runs) -> Iterator[str]:
    yield "## Not checked"
    yield (
        "Here a library answered invalid input, or stopped with an error that does not look like a check. "
        "Few promise such checks, and our own readers of their formats accept some of this input too. These "
        "are limits to know about, and are in no total of failures. In a run of your own they still fail, "
        "unless you list them as known."
    )
    rows = (
        [name, reason, str(len(results)), f"`{results[0].case}`"]
        for name, reason, results in _by_reason(runs, lambda result: result.standing == NOT_CHECKED)
    )
    yield table(["Implementation", "What happens", "Cases", "For example"], rows)


def _by_reason(runs: Runs, wanted: Callable[[Result], bool]) -> Iterator[tuple[str, str, list[Result]]]:
    for name, run in runs.items():
        groups: dict[str, list[Result]] = defaultdict(list)
        for result in filter(wanted, run.results.values()):
            groups[result.known_failure or "Not a known failure."].append(result)
        for reason, results in groups.items():
            yield name, re.sub(r"findings/(\w+)\.py", _script_link, escape(reason)), results


def _script_link(found: re.Match[str]) -> str:
    standing = _STANDINGS.get(found[1], "undisputed")
    return f"[script](../{found[0]})" + f" (**{standing}**)" * (standing != "undisputed")
