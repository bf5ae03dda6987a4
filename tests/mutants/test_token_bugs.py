from shardcheck.corpus.discovery import find_cases, load_corpus
from shardcheck.mutants.bugs.token_reader import TokenReader
from shardcheck.mutants.catalogue import catalogue
from shardcheck.mutants.hunting import catches
from tests.helpers import CHECKOUT, outcomes

CASES = CHECKOUT / "cases/blocks"


def test_without_a_mistake_the_reader_passes_every_case():
    results = outcomes(TokenReader, find_cases(CASES), exact_codes=False)
    assert {outcome.verdict for outcome in results.values()} == {"pass"}


def test_each_bug_is_caught_by_its_answer_and_not_by_a_crash():
    corpus = load_corpus([str(CASES)])
    verdicts = {
        bug.name: next((outcome.verdict for _, outcome in catches(bug, corpus)), "survived")
        for bug in catalogue()
        if bug.kind == "token-blocks"
    }
    assert len(verdicts) >= 12
    assert [name for name, verdict in verdicts.items() if verdict in ("survived", "crash")] == []
