"""The seeded bugs in `reshard` and `manifest` are wrong in one step only."""

import pytest

from shardcheck.corpus.discovery import load_corpus
from shardcheck.corpus.features.opt_in import undeclared
from shardcheck.mutants.bugs.manifests import PlainManifest
from shardcheck.mutants.bugs.plain_reshard import PlainReshard
from tests.helpers import outcomes


@pytest.mark.parametrize(("plain", "operation"), [(PlainReshard, "reshard"), (PlainManifest, "manifest")])
def test_without_its_mistake_a_bug_passes_every_case(plain, operation):
    corpus = load_corpus()
    cases = [
        case
        for case in corpus.cases.values()
        if case.operation == operation
        and not corpus.twins.get(case.twin, case).request["statements"]
        and not undeclared(case.features, None)
    ]
    verdicts = {case: outcome.verdict for case, outcome in outcomes(plain, cases).items()}
    assert cases and verdicts == dict.fromkeys(verdicts, "pass")
