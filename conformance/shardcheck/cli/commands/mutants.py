"""The command `mutants`, which runs the corpus against the seeded bugs."""

from collections.abc import Sequence
from fnmatch import fnmatchcase
from itertools import islice

import click
from click.exceptions import Exit

from shardcheck.cli.commands.browse import CASES
from shardcheck.cli.terminal import say
from shardcheck.contract.errors import InputError
from shardcheck.contract.text import inert_json

app = click.Group()


@app.command(epilog="GLOB takes only the bugs whose name or kind matches.")
@click.argument("pattern", metavar="[GLOB]", default="*")
@click.option("--all", "every", is_flag=True, help="List every case that catches a bug, not the first.")
@CASES
@click.option("--json", "as_json", is_flag=True, help="For programs.")
def mutants(pattern: str, every: bool, sources: Sequence[str], as_json: bool) -> None:
    """Run the catalogue of seeded bugs, and exit 1 if one survives."""
    from shardcheck.corpus.discovery import load_corpus
    from shardcheck.mutants.catalogue import catalogue
    from shardcheck.mutants.hunting import catches

    bugs = [bug for bug in catalogue() if fnmatchcase(bug.name, pattern) or fnmatchcase(bug.kind, pattern)]
    if not bugs:
        raise InputError(f"no seeded bug matches {pattern!r}")
    corpus, rows = load_corpus(sources), []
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
    raise Exit(1 if survivors else 0)
