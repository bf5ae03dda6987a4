"""The command `recipe`, which prints a recipe for a model made tiny."""

from typing import Annotated

import typer

from shardcheck.cli.terminal import say

app = typer.Typer()


@app.command()
def recipe(
    model: Annotated[str, typer.Argument(help="A folder, a config.json, a hub id or a built-in variant.")],
    source: Annotated[str, typer.Option(metavar="FORM", help="The form that the case gives.")] = "hf",
    target: Annotated[str, typer.Option(metavar="FORM", help="The form that it asks for.")] = "hf",
) -> None:
    """Print a recipe for a case of this model, made tiny. `shardcheck new` freezes it."""
    import tomli_w

    from shardcheck.authoring.recipes import make_cases, parse_recipe
    from shardcheck.forms.form import Form
    from shardcheck.models.from_transformers import specs_for

    spec = specs_for([model], [Form.parse(target).name], "quant" in Form.parse(source).extras)[0]
    document = {"operation": "convert_model", "purpose": f"Converts {spec.name} from {source} to {target}."}
    document |= {"source": source, "target": target, **spec.recipe_keys()}
    make_cases(parse_recipe(document, model))
    for line in tomli_w.dumps(document, multiline_strings=True).splitlines():
        say(line)
