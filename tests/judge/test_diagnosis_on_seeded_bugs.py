from shardcheck.corpus.discovery import load_corpus
from shardcheck.mutants.catalogue import catalogue
from tests.benchmarks.diagnosis import score


def converts_models(bug):
    return hasattr(bug.implementation, "convert_model")


def test_it_names_the_right_cause_for_most_bugs_and_a_wrong_one_for_none():
    corpus = load_corpus()
    # The benchmark looks at every failing case. This stops at each bug's first few.
    bugs = [bug for bug in catalogue() if not converts_models(bug)]
    scores = [found for bug in bugs if (found := score(bug, corpus, most=6))]
    assert {each.bug.name: each.wrong for each in scores if each.wrong} == {}
    assert len(scores) >= 80
    assert sum(each.is_named for each in scores) >= 0.8 * len(scores)


def test_it_names_the_cause_of_nine_in_ten_bugs_in_converters_of_whole_models():
    corpus = load_corpus()
    bugs = [bug for bug in catalogue() if converts_models(bug) and bug.causes]
    scores = [score(bug, corpus, most=2) for bug in bugs]
    assert {each.bug.name: each.wrong for each in scores if each.wrong} == {}
    assert len(scores) >= 70
    assert sum(each.is_named for each in scores) >= 0.9 * len(scores)
