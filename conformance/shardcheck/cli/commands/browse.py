"""The commands that show the corpus: `list`, `show` and `features`."""

from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import Path

import click

from shardcheck.cli.terminal import say
from shardcheck.contract.errors import InputError
from shardcheck.contract.text import inert_json

app = click.Group()
CASES = click.option("--cases", "sources", metavar="DIR", multiple=True, help="As for pytest's --impl-cases.")


@app.command("list", epilog="GLOB takes only the ids that match.")
@click.argument("pattern", metavar="[GLOB]", default="*")
@CASES
@click.option("--json", "as_json", is_flag=True, help="With features and codes, for programs.")
def list_cases(pattern: str, sources: Sequence[str], as_json: bool) -> None:
    """List cases: id, operation, grade and purpose, and for a model case its model and forms."""
    from shardcheck.cli.drawing import model_facts
    from shardcheck.corpus.discovery import load_corpus

    cases = [case for case in load_corpus(sources).cases.values() if fnmatchcase(case.id, pattern)]
    if not cases:
        raise InputError(
            f"no case matches {pattern!r}" + "; give a folder as --cases" * Path(pattern).is_dir()
        )
    if as_json:
        keys = ("id", "operation", "grade", "features", "codes", "twin", "profile", "purpose")
        print(
            inert_json([{k: getattr(case, k) for k in keys} | model_facts(case) for case in cases], indent=1)
        )
        return
    width = max(len(case.id) for case in cases)
    for case in cases:
        facts = model_facts(case)
        about = "{model}, {source_form} -> {target_form}. ".format(**facts) if facts else ""
        about += f"Defect: {facts['defect']}. " if "defect" in facts else ""
        say(f"{case.id:{width}}  {case.operation:15}  {case.grade:9}  {about}{case.purpose}")


@app.command(epilog="CASE is a case's id or folder.")
@click.argument("case")
@CASES
def show(case: str, sources: Sequence[str]) -> None:
    """Describe a case, and draw its source and target layouts."""
    from shardcheck.cli.drawing import draw_case
    from shardcheck.corpus.discovery import load_corpus, load_folder

    is_folder = Path(case, "case.json").is_file()
    for found in load_folder(Path(case)) if is_folder else [load_corpus(sources).get(case)]:
        for line in draw_case(found):
            say(line)


@app.command()
def features() -> None:
    """List the features that a case can have and an implementation can declare."""
    from shardcheck.corpus.features import vocabulary
    from shardcheck.corpus.features.opt_in import OPT_IN

    for name, meaning in vocabulary().items():
        say(f"{name:22}{meaning}{' (opt-in)' * (name in OPT_IN)}")
