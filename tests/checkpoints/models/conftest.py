import shutil

import pytest

from shardcheck.contract import schemas
from tests.model_helpers import staged_model


@pytest.fixture(scope="session")
def original(tmp_path_factory):
    made = {}

    def folder(model, form):
        if (model, form) not in made:
            _, staged = staged_model(tmp_path_factory.mktemp("staged"), model, form, form)
            made[model, form] = staged / "checkpoint"
        return made[model, form]

    return folder


@pytest.fixture
def saved(original, tmp_path_factory):
    """A model in a form, in a folder that a test may change."""
    return lambda model, form="hf": shutil.copytree(original(model, form), tmp_path_factory.mktemp("c") / "c")


@pytest.fixture
def diff(run):
    def call(*arguments, as_model=True):
        arguments += ("--as-model",) * as_model
        done, words = run("diff", *arguments, "--json"), run("diff", *arguments)
        assert done.status < 2, done.err
        schemas.validate(done.json, "diff", "the output")
        assert done.status == words.status == (0 if done.json["equal"] else 1)
        assert words.out.splitlines()[-1].startswith("equal" if done.json["equal"] else "not equal")
        return done.json | {"text": words.out}

    return call
