"""The command `capture`, which makes a case of a real checkpoint's layout."""

import re
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from shardcheck.cli.commands.checkpoints import AS_JSON, AS_MODEL, CONFIG, check_as_model
from shardcheck.cli.progress import progress_bar
from shardcheck.cli.terminal import say
from shardcheck.contract.text import inert_json

if TYPE_CHECKING:
    from shardcheck.checkpoints.tensors.checkpoint import Checkpoint

app = click.Group()


@app.command()
@click.argument("path")
@click.option("--out", metavar="DIR", type=Path, required=True, help="The corpus to add the case to.")
@click.option("--name", help="The case is captured/NAME; from PATH if left out.")
@click.option(
    "--layout", metavar="FILE", type=Path, help="What the case asks for; whole tensors if left out."
)
@AS_MODEL
@CONFIG
@click.option("--force", is_flag=True, help="Replace the case if it exists.")
@AS_JSON
def capture(
    path: str,
    out: Path,
    name: str | None,
    layout: Path | None,
    as_model: bool,
    config: str | None,
    force: bool,
    as_json: bool,
) -> None:
    """Make a small golden case with the layout of a real checkpoint, and none of its weights."""
    from shardcheck.authoring.freezing import freeze
    from shardcheck.authoring.recipes import parse_recipe
    from shardcheck.checkpoints.storage.folders import locate
    from shardcheck.checkpoints.storage.staging import check_outside
    from shardcheck.commands.capture.recipe import shrunk_layout
    from shardcheck.layouts.layout import parse_layout, read_layout_file
    from shardcheck.opening.formats import open_checkpoint

    check_as_model(as_model, config, layout=layout)
    check_outside(out, locate(path))
    target = read_layout_file(layout) if layout else {}
    parse_layout(target, str(layout))
    name = (
        name
        or re.sub(r"[^A-Za-z0-9._-]+", "-", Path(path).absolute().name).strip("-._")[:100]
        or "checkpoint"
    )
    with progress_bar() as stage:
        checkpoint = open_checkpoint(path)
        stage("Making the case", None)
        document: dict[str, Any] = {"family": "captured", "name": name}
        if as_model:
            document |= _model_recipe(checkpoint, config, name)
        else:
            purpose = f"The names, dtypes and cuts of a real checkpoint in the {checkpoint.format} format."
            document |= {
                "purpose": purpose,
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
    say(inert_json(result) if as_json else f"wrote {folder}; run it with --impl-cases={out}")


def _model_recipe(checkpoint: "Checkpoint", config: str | None, name: str) -> dict[str, Any]:
    """Its architecture made tiny, from its form to `hf`."""
    from shardcheck.commands.capture.forms import fitting_form
    from shardcheck.models.from_transformers import own_model
    from shardcheck.models.quantisation import QUANTIZATION_KEY
    from shardcheck.opening.models.stored import open_alone

    stored, chosen = open_alone(checkpoint, config)
    plain = {key: value for key, value in chosen.values.items() if key != QUANTIZATION_KEY}
    spec = own_model(plain, name, str(chosen.file.path))
    form = fitting_form(stored.form, spec.describe())
    lost = {
        f"its sizes, {stored.form}; the tiny model has {form}": form != stored.form,
        "its quantisation": stored.model.schemes,
        "its adapter": stored.adapter,
        f"{len(stored.unknown)} of its tensors, which are not the model's": stored.unknown,
    }
    for what in filter(lost.get, lost):
        warnings.warn(f"{checkpoint.source.path}: the case does not keep {what}", stacklevel=1)
    purpose = f"The architecture of a real checkpoint, made tiny, from {form} to hf."
    return {
        "operation": "convert_model",
        "purpose": purpose,
        "source": form,
        "target": "hf",
        **spec.recipe_keys(),
    }
