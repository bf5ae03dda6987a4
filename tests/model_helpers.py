"""Model cases made on the spot, and put to functions in this process."""

import json
from dataclasses import replace
from functools import cache
from pathlib import Path
from types import SimpleNamespace

from shardcheck.authoring.models.making import made_whole
from shardcheck.authoring.recipes import make_cases, parse_recipe
from shardcheck.corpus.staging import stage_in
from shardcheck.models.catalogue import ModelSpec
from shardcheck.runner.clients import InProcess
from shardcheck.runner.running import Runner


def model_case(model, source="hf", target="hf", **keys):
    """The valid case, or the invalid one if there is a `defect`."""
    recipe = {"operation": "convert_model", "purpose": "A test.", "model": model, **keys}
    return make_cases(parse_recipe({**recipe, "source": source, "target": target}))[-1]


def staged_model(folder, model, source="hf", target="hf", **keys):
    """The whole case, and its input folder."""
    case = made_whole(model_case(model, source, target, **keys))
    folder.mkdir(parents=True, exist_ok=True)
    return case, stage_in(folder, case).input


def diff_as_model(*paths):
    # The command imports much that other users of this module do not need.
    from shardcheck.checkpoints.engine.workers import Workers
    from shardcheck.checkpoints.tensors.selection import Selection
    from shardcheck.commands.diff.as_model import diff_models

    return diff_models(paths, Workers(), Selection())


def outcome_of(function, case, **declared):
    implementation = SimpleNamespace(convert_model=function, reads="*", writes="*", **declared)
    return Runner(InProcess(implementation, debug=True), {}).run(replace(case, twin=None))


@cache
def relatives():
    """By model type. scripts/freeze_relatives.py writes them."""
    rows = map(json.loads, (Path(__file__).parent / "models/relatives.jsonl").read_text().splitlines())
    return {row[0]: ModelSpec(*row) for row in rows}
