import sys
from functools import cache
from pathlib import Path

import pytest

from shardcheck.contract.data import CASES
from shardcheck.corpus.discovery import find_cases
from shardcheck.mutants import bugs
from shardcheck.mutants.bugs.patched_reference import Converter, Loader, Merger, holders
from shardcheck.mutants.catalogue import catalogue
from shardcheck.runner.clients import InProcess
from shardcheck.runner.running import Runner
from tests.helpers import outcomes

BUGS = [bug for bug in catalogue() if issubclass(bug.implementation, Loader | Merger | Converter)]


@cache
def cases():
    return [case for folder in sorted(CASES.glob("adapter-*")) for case in find_cases(folder)]


@pytest.mark.parametrize("base", [Loader, Merger, Converter])
def test_without_its_mistake_a_bug_passes_every_case(base):
    offered = [case for case in cases() if hasattr(base, case.operation)]
    assert {outcome.verdict for outcome in outcomes(base, offered).values()} == {"pass"}


@pytest.mark.parametrize("bug", BUGS, ids=lambda bug: bug.name)
def test_a_bug_is_caught_by_its_answer_and_leaves_no_patch(bug):
    """A crash would not do: a bug whose place had moved in the reference would crash too."""
    place = bug.implementation.place
    before = [dict(vars(holder)) for holder in holders(place)]
    runner = Runner(InProcess(bug.implementation), {case.id: case for case in cases() if not case.codes})
    is_artifact = bug.implementation.__module__.endswith("artifacts")
    likely = [case for case in cases() if ("artifact" in case.features) == is_artifact]
    likely.sort(key=lambda case: bool(case.codes) == bool(bug.causes))
    assert any(runner.run(case).verdict in ("wrong", "accepted", "refused") for case in likely)
    assert [dict(vars(holder)) for holder in holders(place)] == before


def test_the_catalogue_lists_every_module_of_bugs():
    seeded = {path.stem for path in Path(bugs.__file__).parent.glob("*.py") if "@bug(" in path.read_text()}
    assert seeded <= vars(sys.modules[catalogue.__module__]).keys()
