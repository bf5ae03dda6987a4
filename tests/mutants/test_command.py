import json
from collections import Counter

from shardcheck.corpus.discovery import load_corpus
from shardcheck.mutants.catalogue import catalogue
from shardcheck.runner.clients import InProcess
from shardcheck.runner.running import Runner
from tests.helpers import CHECKOUT, cli


def test_the_corpus_catches_every_seeded_bug_by_its_own_mistake():
    done = cli("mutants", "--json")
    bugs = json.loads(done.stdout)
    assert [bug["name"] for bug in bugs if not bug["caught_by"]] == []
    assert done.returncode == 0 and len(bugs) >= 80

    corpus, seeded = load_corpus(), {bug.name: bug.implementation for bug in catalogue()}
    inherited = []
    for bug in bugs:
        base = next(each for each in seeded[bug["name"]].__mro__ if each not in seeded.values())
        ((case, verdict),) = bug["caught_by"].items()
        if Runner(InProcess(base), corpus.twins).run(corpus.cases[case]).verdict == verdict:
            inherited.append((bug["name"], case))
    assert inherited == []


def test_a_survivor_is_named_and_fails_the_command():
    done = cli("mutants", "ignores-padding-before", "--cases", CHECKOUT / "cases/even")
    assert done.returncode == 1
    assert done.stdout.split()[1:3] == ["ignores-padding-before", "SURVIVED"]


def test_no_two_seeded_bugs_share_a_name():
    names = Counter(bug.name for bug in catalogue())
    assert [name for name, count in names.items() if count > 1] == []
