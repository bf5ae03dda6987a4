from shardcheck.corpus.discovery import load_corpus
from shardcheck.mutants.catalogue import catalogue
from tests.benchmarks.diagnosis import score


def test_it_names_the_right_cause_for_most_bugs_and_a_wrong_one_for_none():
    corpus = load_corpus()
    # The benchmark looks at every failing case. This stops at each bug's first few.
    scores = [found for bug in catalogue() if (found := score(bug, corpus, most=6))]
    assert {each.bug.name: each.wrong for each in scores if each.wrong} == {}
    assert len(scores) >= 80
    assert sum(each.is_named for each in scores) >= 0.8 * len(scores)
