import itertools
from dataclasses import replace

import pytest

from shardcheck import Request
from shardcheck.corpus.discovery import load_corpus
from shardcheck.corpus.staging import stage_in
from tests.helpers import cases_of


@pytest.fixture
def request_of(tmp_path):
    """The request of a case, or of a recipe's last case, which is its invalid one if it has a defect."""
    numbers = itertools.count()

    def staged(case):
        if isinstance(case, str | dict):
            case = max(cases_of(case), key=lambda made: bool(made.codes))
        root = tmp_path / f"{next(numbers)} é"
        root.mkdir()
        stage = stage_in(root, case)
        return replace(Request.read(stage.input), output=stage.output)

    return staged


@pytest.fixture(scope="session")
def reshard_cases():
    return [case for case in load_corpus().cases.values() if case.operation == "reshard"]
