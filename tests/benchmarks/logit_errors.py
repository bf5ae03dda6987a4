"""The errors that the tolerance must lie between, on the frozen models. It needs transformers.

python -m tests.benchmarks.logit_errors
"""

from collections import defaultdict
from fnmatch import fnmatchcase

import ml_dtypes
import numpy as np

from shardcheck.authoring.models.probed import probed_whole
from shardcheck.corpus.discovery import load_corpus
from shardcheck.forms.conversion import spec_of
from shardcheck.logits import sight
from shardcheck.logits.error import TOLERANCE, error
from shardcheck.logits.probe import LOGITS, TOKEN_IDS, Probe
from shardcheck.logits.reference import Reference


def trials(case, cases):
    whole = probed_whole(case)
    model, values = spec_of(whole.request).describe(), whole.origins["wanted"]
    reference, probe = Reference(model.config, model.in_memory), Probe.of(case.deferred)
    for part in sight.parts_of(values):
        if not any(fnmatchcase(part.name, pattern) for pattern in probe.unseen):
            yield "one tensor or expert damaged", reference, sight.damaged(values, [part])
    for other in cases:
        if other.twin == case.id:
            yield "one setting changed", reference.changed(Probe.of(other.deferred).changes), values
    for dtype in map(np.dtype, (np.float16, ml_dtypes.bfloat16)):
        yield f"weights rounded to {dtype}", reference, {n: a.astype(dtype) for n, a in values.items()}


def main():
    cases, errors = [case for case in load_corpus().cases.values() if case.needs_engine], defaultdict(list)
    for case in (case for case in cases if not case.twin):
        for kind, reference, values in trials(case, cases):
            errors[kind].append(
                error(case.tensors[LOGITS], reference.logits(values, case.tensors[TOKEN_IDS]))
            )
    print(f"the tolerance is {TOLERANCE}")
    for kind, sizes in errors.items():
        least, median, most = np.quantile(sizes, [0, 0.5, 1])
        print(f"{kind:32}{len(sizes):5} trials: {least:.2g} to {most:.2g}, median {median:.2g}")


if __name__ == "__main__":
    main()
