"""The command `report`, which makes a scoreboard of saved runs."""

from collections.abc import Sequence
from pathlib import Path

import click

from shardcheck.cli.commands.browse import CASES
from shardcheck.cli.terminal import complain
from shardcheck.contract.errors import InputError
from shardcheck.contract.text import inert

app = click.Group()


@app.command(epilog="Each REPORT.json is a file written by --impl-report.")
@click.argument("reports", metavar="REPORT.json...", type=Path, nargs=-1, required=True)
@click.option(
    "--out",
    metavar="FILE",
    type=Path,
    help="FILE.html for a page, or FILE.md for Markdown. Default: print Markdown.",
)
@click.option(
    "--changes", is_flag=True, help="List what changed from the first of two reports to the second."
)
@CASES
def report(reports: Sequence[Path], out: Path | None, changes: bool, sources: Sequence[str]) -> None:
    """Show implementations side by side."""
    from shardcheck.corpus.discovery import load_corpus
    from shardcheck.report import markdown, page
    from shardcheck.report.runs import corpus_warning, load_runs

    if changes and len(reports) != 2:
        raise InputError(f"--changes needs two reports, the old and the new, not {len(reports)}")
    runs = load_runs(reports)
    if out and (out.suffix.lower() == ".json" or (out.exists() and any(map(out.samefile, reports)))):
        raise InputError(f"{out}: --out would overwrite a report; name a .html or .md file")
    if out is None or out.suffix.lower() in (".md", ".markdown"):
        text = markdown.render(runs, changes)
    elif out.suffix.lower() in (".html", ".htm"):
        text = page.render(runs, load_corpus(sources), changes)
    else:
        raise InputError(f"{out}: --out must end in .html for a page, or in .md for Markdown")
    if out is None:
        print(inert(text, keep="\n"), end="")
    else:
        out.parent.mkdir(parents=True, exist_ok=True)
        out.write_text(text, encoding="utf-8")
    if warning := corpus_warning(runs):
        complain(f"warning: {warning}")
