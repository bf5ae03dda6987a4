"""How often the diagnosis names a seeded bug's cause: python -m tests.benchmarks.diagnosis [GLOB]"""

import argparse
from collections import Counter
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from itertools import islice

from shardcheck.corpus.discovery import load_corpus
from shardcheck.mutants.catalogue import catalogue
from shardcheck.mutants.hunting import catches
from shardcheck.mutants.seeding import Bug


@dataclass
class Score:
    bug: Bug
    # For each case in which it gave wrong values, the cause that was named, or None.
    named: dict

    @property
    def wrong(self):
        return {case: cause for case, cause in self.named.items() if cause not in (None, *self.bug.causes)}

    @property
    def is_named(self):
        return any(cause in self.bug.causes for cause in self.named.values())


def score(bug, corpus, most=None):
    """None for a bug that gives no wrong values: one that only accepts, refuses, crashes or misnames."""
    if not bug.causes and next(catches(bug, corpus))[1].verdict == "accepted":
        return None
    valid = replace(corpus, cases={name: case for name, case in corpus.cases.items() if _has_values(case)})
    wrong_values = (
        (case.id, outcome.cause)
        for case, outcome in catches(bug, valid)
        # In a model case, a wrong name or config has a cause too.
        if outcome.verdict == "wrong" and (case.deferred or outcome.actual.keys() == case.tensors.keys())
    )
    named = dict(islice(wrong_values, most))
    return Score(bug, named) if named else None


def _has_values(case):
    return bool(case.tensors or (case.deferred and not case.codes))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("glob", nargs="?", default="*", help="only the bugs with these names")
    parser.add_argument("--most", type=int, help="failures to look at for each bug (all)")
    options = parser.parse_args()
    corpus, scores = load_corpus(), []
    for bug in catalogue():
        if fnmatchcase(bug.name, options.glob) and (found := score(bug, corpus, options.most)):
            scores.append(found)
            print(
                f"{bug.name:44} {'/'.join(bug.causes) or '-':40} {dict(Counter(found.named.values()))}",
                flush=True,
            )
            for case, cause in islice(found.wrong.items(), 3):
                print(f"    WRONG: {cause} in {case}")
    failures = [cause for each in scores for cause in each.named.values()]
    print(f"{len(scores)} bugs give wrong values")
    print(f"the right cause is named for {sum(each.is_named for each in scores)}")
    print(f"a wrong cause is named for {sum(bool(each.wrong) for each in scores)}")
    print(f"a cause is named in {sum(map(bool, failures))} of their {len(failures)} failing cases")


if __name__ == "__main__":
    main()
