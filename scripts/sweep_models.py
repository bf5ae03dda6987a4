"""Print a recipe that sweeps the built-in models from one form to another, to edit and then freeze.

python scripts/sweep_models.py dcp hf --each 3 > dcp-to-hf.toml && shardcheck new dcp-to-hf.toml
"""

import argparse
import json

from shardcheck.authoring.sweeps.sweeping import sweep, worth_sweeping
from shardcheck.forms.form import Form
from shardcheck.models.catalogue import builtin_models, models_named


def inline(value: object) -> str:
    """As TOML, on one line."""
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{key} = {inline(item)}" for key, item in value.items()) + " }"
    return f"[{', '.join(map(inline, value))}]" if isinstance(value, list) else json.dumps(value)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Form.parse)
    parser.add_argument("target", type=Form.parse)
    parser.add_argument("--model", action="append", help="an architecture or a model; all if left out")
    parser.add_argument("--each", type=int, default=1, help="valid cases for each model")
    parser.add_argument(
        "--defects-every", type=int, default=3, help="one model in this many has invalid cases"
    )
    parser.add_argument("--purpose", required=True, help="the bugs that the cases expose")
    options = parser.parse_args()
    specs = [spec for name in options.model or () for spec in models_named(name)] or [
        *builtin_models().values()
    ]
    specs = worth_sweeping(specs, options.source) or specs
    entries, _ = sweep(specs, options.source, options.target, options.each, options.defects_every)
    print('operation = "convert_model"')
    print(f'family = "from-{options.source.name}"')
    print(f'name = "to-{options.target.name}"')
    print(f"purpose = {json.dumps(options.purpose)}")
    print("sweep = [", *(f"  {inline({k: v for k, v in e.items() if v})}," for e in entries), "]", sep="\n")


if __name__ == "__main__":
    main()
