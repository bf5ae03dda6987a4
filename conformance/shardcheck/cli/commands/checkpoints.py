"""The commands on real checkpoints: `digest`, `diff` and `reshard`."""

import math
import os
import signal
import sys
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from click.exceptions import Exit

from shardcheck.cli.terminal import say
from shardcheck.contract.errors import InputError
from shardcheck.contract.text import inert_json

if TYPE_CHECKING:
    from shardcheck.checkpoints.engine.workers import Workers
    from shardcheck.checkpoints.tensors.selection import Selection
    from shardcheck.layouts.companion_rules import CompanionRule

app = click.Group()
AS_JSON = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
STATEMENTS = click.option("--statements", metavar="FILE", type=Path, help="Transform statements, one a line.")
REVERSE = click.option("--reverse", is_flag=True, help="Run the statements backwards.")
COMPANIONS = click.option(
    "--companions", metavar="FILE", type=Path, help="Which tensors follow which weights."
)
ONLY = click.option("--only", metavar="GLOB", multiple=True, help="Take only these tensors and parts.")
IGNORE = click.option("--ignore", metavar="GLOB", multiple=True, help="Leave out these tensors and parts.")
PREFIXES = click.option(
    "--strip-prefix", metavar="TEXT", multiple=True, help="Take this off the start of names."
)
AS_MODEL = click.option("--as-model", is_flag=True, help="Work on the model, whatever form it is stored in.")
CONFIG = click.option("--config", metavar="PATH", help="The model's config.json, for --as-model.")
ONE_PROCESS = click.option("--one-process", is_flag=True, help="Work alone, even under torchrun.")


@app.command()
@click.argument("path")
@ONLY
@IGNORE
@PREFIXES
@AS_JSON
@ONE_PROCESS
def digest(
    path: str,
    only: Sequence[str],
    ignore: Sequence[str],
    strip_prefix: Sequence[str],
    as_json: bool,
    one_process: bool,
) -> None:
    """Hash each tensor of a checkpoint. The result does not depend on its format or layout."""
    from shardcheck.cli.checkpoint_text import digest_lines
    from shardcheck.commands.digest import digest_parts

    with _working(one_process) as workers:
        document = digest_parts(path, _selection(only, ignore, strip_prefix), workers)
    if workers.ranks.rank == 0:
        _report(document, digest_lines(document), as_json)


@app.command(epilog="A and B are each a checkpoint, or the saved output of digest --json.")
@click.argument("a")
@click.argument("b")
@STATEMENTS
@REVERSE
@COMPANIONS
@AS_MODEL
@CONFIG
@click.option(
    "--adapter",
    metavar="DIR",
    type=Path,
    multiple=True,
    help="Is B the base A with this PEFT adapter merged?",
)
@click.option(
    "--adapter-weight",
    metavar="NUMBER",
    type=float,
    multiple=True,
    help="For a mix: one for each --adapter, in order.",
)
@click.option("--cast", metavar="DTYPE", help="Is B exactly A, rounded to this dtype?")
@click.option("--base", metavar="PATH", help="Was B quantised from A, and not from this base of A?")
@click.option("--engine", metavar="NAME", help="Does B, in this engine, compute what A does?")
@click.option(
    "--mapping", metavar="DIR", type=Path, help="Is B what the mapping in DIR makes of the model A?"
)
@click.option(
    "--drops", metavar="mtp", multiple=True, help="With --as-model, a side may lack its MTP layers."
)
@click.option("--atol", type=float, help="Tolerate |a - b| up to atol + rtol * |b|.")
@click.option("--rtol", type=float, help="See --atol.")
@ONLY
@IGNORE
@PREFIXES
@AS_JSON
def diff(
    a: str,
    b: str,
    statements: Path | None,
    reverse: bool,
    companions: Path | None,
    as_model: bool,
    config: str | None,
    adapter: Sequence[Path],
    adapter_weight: Sequence[float],
    cast: str | None,
    base: str | None,
    engine: str | None,
    mapping: Path | None,
    drops: Sequence[str],
    atol: float | None,
    rtol: float | None,
    only: Sequence[str],
    ignore: Sequence[str],
    strip_prefix: Sequence[str],
    as_json: bool,
) -> None:
    """Compare A, after any statements, with B. Exit 0 if they are equal, and 1 if not."""
    from shardcheck.cli.model_text import model_diff_lines
    from shardcheck.commands.diff import comparison
    from shardcheck.commands.diff.distances import Tolerance
    from shardcheck.opening.models.styles import seem_two_forms

    if mapping and (as_model or adapter or statements or companions or strip_prefix):
        raise InputError(
            "--mapping: takes no --as-model, --adapter, --statements, --companions or --strip-prefix"
        )
    questions: dict[str, object] = {
        "--cast": cast,
        "--base": base,
        "--adapter": adapter,
        "--mapping": mapping,
    }
    questions |= {"--statements": statements, "--companions": companions, "--strip-prefix": strip_prefix}
    _check_alone(questions, "--cast", "--base")
    if engine and not (as_model or base or cast or mapping):
        _check_alone(
            questions
            | {"--engine": engine, "--only": only, "--ignore": ignore, "--atol": atol, "--rtol": rtol},
            "--engine",
        )
    if engine and adapter:
        raise InputError("--engine: takes no --adapter, since A runs without it")
    adapters, as_model = _mix(adapter, adapter_weight), as_model or bool(base)
    check_as_model(as_model or bool(mapping), config, statements=statements, companions=companions)
    if drops and (not as_model or {*drops} != {"mtp"}):
        raise InputError("--drops: takes only mtp, and needs --as-model")
    if adapter and (statements or companions or strip_prefix):
        raise InputError("--adapter: takes no --statements, --companions or --strip-prefix; try --as-model")
    for option, value in (("--atol", atol), ("--rtol", rtol)):
        if value is not None and not 0 <= value < math.inf:
            raise InputError(f"{option}: must be a finite number, 0 or more, not {value}")
    tolerance = None if atol is None and rtol is None else Tolerance(atol or 0, rtol or 0)
    with _working(one_process=True) as workers:
        program, selection = _statements(statements, reverse), _selection(only, ignore, strip_prefix)
        result: dict[str, Any] | None = None
        if mapping:
            from shardcheck.commands.diff.mapped import diff_mapped

            result = diff_mapped((a, b), mapping, workers, selection, tolerance, config, as_json)
        elif as_model or adapter or cast:
            from shardcheck.commands.diff.as_model import diff_models

            asked = tolerance, as_model, config, adapters, as_json, drops, base, cast
            result = diff_models([a, b], workers, selection, *asked)
        elif not engine:
            rules = _companions(companions)
            result = comparison.diff(
                a, b, program, reverse, tolerance, workers, rules, selection, hashes=as_json
            )
            if not (result["equal"] or program or rules or strip_prefix or tolerance):
                from shardcheck.commands.diff.as_model import reconsidered

                result = reconsidered(result, [a, b], workers, selection, as_json)
            if not program and seem_two_forms(result["missing"], result["extra"]):
                result["advice"] += ["A and B seem to be two forms of a model; compare them with --as-model"]
        if engine:
            from shardcheck.cli.engine_process import started_engine
            from shardcheck.commands.diff.logits import compare_logits, with_logits

            with started_engine(engine) as run:
                result = with_logits(result, compare_logits((a, b), run, workers))
    assert result
    if result["different"] and not (cast or adapter or mapping or program):
        from shardcheck.commands.diff.casts import only_a_cast

        result |= {"cast": dtype} if (dtype := only_a_cast(result)) else {}
    _report(result, model_diff_lines(result), as_json)
    raise Exit(0 if result["equal"] else 1)


@app.command(epilog="DST is a folder that does not exist yet.")
@click.argument("source", metavar="SRC")
@click.argument("destination", metavar="DST", type=Path)
@click.option("--layout", metavar="FILE", type=Path, help="The new layout; whole tensors if left out.")
@STATEMENTS
@REVERSE
@COMPANIONS
@click.option(
    "--to",
    type=click.Choice(["shardcheck", "hf", "dcp"]),
    default="shardcheck",
    show_default=True,
    help="The format to write.",
)
@AS_MODEL
@CONFIG
@click.option("--no-sync", is_flag=True, help="Skip fsync.")
@click.option("--dry-run", is_flag=True, help="Only plan: read no weights, write nothing.")
@ONLY
@IGNORE
@PREFIXES
@AS_JSON
@ONE_PROCESS
def reshard(
    source: str,
    destination: Path,
    layout: Path | None,
    statements: Path | None,
    reverse: bool,
    companions: Path | None,
    to: str,
    as_model: bool,
    config: str | None,
    no_sync: bool,
    dry_run: bool,
    only: Sequence[str],
    ignore: Sequence[str],
    strip_prefix: Sequence[str],
    as_json: bool,
    one_process: bool,
) -> None:
    """Rewrite a checkpoint in another layout or format."""
    from shardcheck.checkpoints.storage.folders import locate
    from shardcheck.checkpoints.storage.staging import check_destination
    from shardcheck.cli.checkpoint_text import reshard_lines
    from shardcheck.commands import reshard as resharding
    from shardcheck.layouts.layout import Layout, load_layout
    from shardcheck.opening.formats import open_checkpoint

    check_as_model(as_model, config, statements=statements, companions=companions, layout=layout)
    if as_model and (to != "hf" or strip_prefix):
        raise InputError(
            "--as-model: writes a folder for transformers, so give --to hf, and no --strip-prefix"
        )

    def make_plan() -> resharding.Reshard:
        check_destination(destination, locate(source))
        rules = load_layout(layout) if layout else Layout()
        program, selection = _statements(statements, reverse), _selection(only, ignore, strip_prefix)
        checkpoint = open_checkpoint(source, lambda name: selection.ignores(name, by_suffix=True))
        workers.progress("Planning", None)
        if as_model:
            from shardcheck.commands.export import plan_export

            return plan_export(checkpoint, config, selection)
        return resharding.plan_reshard(
            checkpoint, rules, to, program, reverse, _companions(companions), selection
        )

    with _working(one_process) as workers:
        plan = workers.ranks.own(make_plan)
        if not dry_run:
            resharding.write(plan, destination, workers, sync=not no_sync)
    if workers.ranks.rank == 0:
        summary = {"version": 1, "destination": str(destination), "dry_run": dry_run, **plan.summary()}
        _report(summary, reshard_lines(summary), as_json)


@contextmanager
def _working(one_process: bool) -> Iterator["Workers"]:
    from shardcheck.checkpoints.engine.ranks import joined_ranks
    from shardcheck.checkpoints.engine.workers import Workers
    from shardcheck.cli.progress import progress_bar

    with (
        joined_ranks(one_process) as ranks,
        progress_bar(ranks.rank == 0) as progress,
        warnings.catch_warnings(),
    ):
        if ranks.rank:
            warnings.simplefilter("ignore")
        # Schedulers and a closing terminal stop a job with these. Unwinding removes its unfinished output.
        stops = [each for each in (signal.SIGTERM, signal.SIGHUP) if signal.getsignal(each) != signal.SIG_IGN]

        def stop(number: int, _: object) -> None:
            # A shell passes its own hangup on, and that must not cut the clearing up short.
            for each in stops:
                signal.signal(each, signal.SIG_IGN)
            sys.exit(128 + number)

        before = {each: signal.signal(each, stop) for each in stops}
        try:
            yield Workers(ranks, progress)
        finally:
            for each, handler in before.items():
                signal.signal(each, handler)


def check_as_model(as_model: bool, config: str | None, **others: Path | None) -> None:
    if config and not as_model:
        raise InputError("--config: needs --as-model")
    for option in (option for option, path in others.items() if as_model and path):
        raise InputError(f"--as-model: knows the mapping itself, so it takes no --{option}")


def _check_alone(given: Mapping[str, object], *options: str) -> None:
    named = [option for option, value in given.items() if value not in (None, ())]
    for option in (option for option in options if option in named and named[1:]):
        raise InputError(f"{option}: takes no {next(other for other in named if other != option)}")


def _mix(adapters: Sequence[Path], weights: Sequence[float]) -> list[tuple[Path, float]]:
    if weights and (len(weights) != len(adapters) or not all(map(math.isfinite, weights))):
        raise InputError("--adapter-weight: give one finite number for each --adapter")
    return [*zip(adapters, weights or [1.0] * len(adapters), strict=True)]


def _selection(*options: Sequence[str]) -> "Selection":
    from shardcheck.checkpoints.tensors.selection import Selection

    return Selection(*options)


def _statements(path: Path | None, reverse: bool) -> tuple[str, ...]:
    if reverse and not path:
        raise InputError("--reverse: needs --statements")
    if not path:
        return ()
    from shardcheck.statements import read_statements

    if not (statements := read_statements(path)):
        warnings.warn(f"{path}: holds no statements, so nothing is converted", stacklevel=1)
    return statements


def _companions(path: Path | None) -> tuple["CompanionRule", ...]:
    from shardcheck.layouts.companion_rules import load_companions

    return load_companions(path) if path else ()


def _report(document: Mapping[str, Any], lines: Iterable[str], as_json: bool) -> None:
    if as_json:
        lines = inert_json(document, indent=2).splitlines()
    try:
        for line in lines:
            say(line)
        print(end="", flush=True)
    except OSError as error:
        # Python flushes once more as it exits. A reader that has gone, such as `head`, changes no verdict.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if not isinstance(error, BrokenPipeError):
            raise InputError(f"the result cannot be written: {error.strerror}") from error
