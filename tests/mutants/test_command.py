import json

from tests.helpers import CHECKOUT, cli


def test_the_corpus_catches_every_seeded_bug():
    done = cli("mutants", "--json")
    bugs = json.loads(done.stdout)
    assert [bug["name"] for bug in bugs if not bug["caught_by"]] == []
    assert done.returncode == 0 and len(bugs) >= 80


def test_a_survivor_is_named_and_fails_the_command():
    done = cli("mutants", "ignores-padding-before", "--cases", CHECKOUT / "cases/even")
    assert done.returncode == 1
    assert done.stdout.split()[1:3] == ["ignores-padding-before", "SURVIVED"]
