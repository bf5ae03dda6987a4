"""The command `mutants`, which runs the corpus against the seeded bugs."""

from fnmatch import fnmatchcase
from itertools import islice
from typing import Annotated

import typer

from shardcheck.cli.commands.browse import Sources
from shardcheck.cli.terminal import say
from shardcheck.contract.errors import InputError
from shardcheck.contract.text import inert_json

app = typer.Typer()


@app.command()
def mutants(
    pattern: Annotated[
        str, typer.Argument(metavar="[GLOB]", help="Only bugs whose name or kind matches.")
    ] = "*",
    every: Annotated[
        bool, typer.Option("--all", help="List every case that catches a bug, not the first.")
    ] = False,
    sources: Sources = None,
    as_json: Annotated[bool, typer.Option("--json", help="For programs.")] = False,
) -> None:
    """Run the catalogue of seeded bugs, and exit 1 if one survives."""
    from shardcheck.corpus.discovery import load_corpus
    from shardcheck.mutants.catalogue import catalogue
    from shardcheck.mutants.hunting import catches

    bugs = [bug for bug in catalogue() if fnmatchcase(bug.name, pattern) or fnmatchcase(bug.kind, pattern)]
    if not bugs:
        raise InputError(f"no seeded bug matches {pattern!r}")
    corpus, rows = load_corpus(sources or ()), []
    for bug in bugs:
        caught = {
            case.id: outcome.verdict for case, outcome in islice(catches(bug, corpus), None if every else 1)
        }
        rows.append(
            {
                "name": bug.name,
                "kind": bug.kind,
                "mistake": bug.description,
                "impl": bug.spec,
                "caught_by": caught,
            }
        )
        if not as_json:
            found = ", ".join(f"{case} ({verdict})" for case, verdict in caught.items())
            say(f"{bug.kind:20}{bug.name:44} {found or 'SURVIVED'}")
    survivors = sum(not row["caught_by"] for row in rows)
    if as_json:
        print(inert_json(rows, indent=1))
    else:
        say(f"{len(bugs) - survivors} of {len(bugs)} seeded bugs caught")
    raise typer.Exit(1 if survivors else 0)
