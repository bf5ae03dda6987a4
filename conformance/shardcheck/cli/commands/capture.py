import json
import re
from pathlib import Path
from typing import Annotated

import typer

from shardcheck.cli.terminal import say

app = typer.Typer()


@app.command()
def capture(
    path: Annotated[str, typer.Argument(metavar="PATH")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="The corpus to add the case to.")],
    name: Annotated[
        str | None, typer.Option(help="The case is captured/NAME; from PATH if left out.")
    ] = None,
    layout: Annotated[
        Path | None, typer.Option(metavar="FILE", help="What the case asks for; whole tensors if left out.")
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Replace the case if it exists.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print the result as JSON.")] = False,
) -> None:
    """Make a small golden case with the layout of a real checkpoint, and none of its weights."""
    from shardcheck.authoring.freezing import freeze
    from shardcheck.authoring.recipes import parse_recipe
    from shardcheck.checkpoints.commands.capture.recipe import shrunk_layout
    from shardcheck.checkpoints.formats.catalogue import open_checkpoint
    from shardcheck.checkpoints.storage.folders import locate
    from shardcheck.checkpoints.storage.staging import check_outside
    from shardcheck.contract.layout import parse_layout, read_layout_file

    check_outside(out, locate(path))
    target = read_layout_file(layout) if layout else {}
    parse_layout(target, str(layout))
    checkpoint = open_checkpoint(path)
    name = (
        name
        or re.sub(r"[^A-Za-z0-9._-]+", "-", Path(path).absolute().name).strip("-._")[:100]
        or "checkpoint"
    )
    document = {
        "family": "captured",
        "name": name,
        "purpose": f"The names, dtypes and cuts of a real checkpoint in the {checkpoint.format} format.",
        **shrunk_layout(checkpoint),
        **({"target": target} if target else {}),
    }
    checkpoint.source.check_unchanged()
    recipe = parse_recipe(document, f"the recipe for {path}")
    freeze([recipe], out, force)
    folder = out / "captured" / name
    result = {
        "case": f"captured/{name}",
        "folder": str(folder),
        "recipe": str(folder.parent / recipe.file_name),
    }
    say(json.dumps(result) if as_json else f"wrote {folder}; run it with --impl-cases={out}")
