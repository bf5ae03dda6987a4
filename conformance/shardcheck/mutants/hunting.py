"""Running the corpus against a seeded bug."""

from collections.abc import Iterator

from shardcheck.corpus.case import Case
from shardcheck.corpus.discovery import Corpus
from shardcheck.judge.outcome import Outcome
from shardcheck.mutants.seeding import Bug
from shardcheck.runner.clients import InProcess
from shardcheck.runner.running import Runner


def catches(bug: Bug, corpus: Corpus) -> Iterator[tuple[Case, Outcome]]:
    """The cases that it fails, lazily, with the default options: a wrong code alone is no catch."""
    runner = Runner(InProcess(bug.implementation), corpus.twins)
    # A bug with no effect on values is most likely a missing check.
    for case in sorted(corpus.cases.values(), key=lambda case: bool(case.codes) == bool(bug.causes)):
        outcome = runner.run(case)
        if outcome.failed:
            yield case, outcome
