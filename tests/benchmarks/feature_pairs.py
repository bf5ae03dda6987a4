"""Which pairs of layout features does no valid `reshard` case combine?

    python tests/benchmarks/feature_pairs.py

Code that copies elements sees only their width, so the dtypes count as one feature for each width.
"""

from itertools import combinations

from shardcheck.corpus.discovery import load_corpus
from shardcheck.corpus.features.layouts import VOCABULARY
from shardcheck.tensors.dtypes import NUMPY, itemsize


def coarse(features):
    """The layout features among these, with a dtype standing for its width."""
    named = {f"{itemsize(f)}_byte_dtype" if f in NUMPY else f for f in features if f in VOCABULARY}
    # float32 is the default and has no feature, so that width would be undercounted.
    return named - {"4_byte_dtype"}


def main():
    cases = [case for case in load_corpus().cases.values() if case.operation == "reshard" and not case.codes]
    every = set(combinations(sorted(coarse(VOCABULARY)), 2))
    missing = every.difference(*(combinations(sorted(coarse(case.features)), 2) for case in cases))
    for feature in sorted({first for first, _ in missing}):
        print(f"{feature}: {' '.join(sorted(second for first, second in missing if first == feature))}")
    print(f"{len(every) - len(missing)} of {len(every)} pairs are combined in {len(cases)} valid cases")


if __name__ == "__main__":
    main()
