"""The command `recipe`, which prints a recipe for a model made tiny."""

import click

from shardcheck.cli.terminal import say

app = click.Group()


@app.command(epilog="MODEL is a folder, a config.json, a hub id or a built-in variant.")
@click.argument("model")
@click.option(
    "--source", metavar="FORM", default="hf", show_default=True, help="The form that the case gives."
)
@click.option("--target", metavar="FORM", default="hf", show_default=True, help="The form that it asks for.")
def recipe(model: str, source: str, target: str) -> None:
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
