"""How long llama.cpp's whole `values` run takes on two cores, and our own share of each architecture.

    tox exec -e llama-cpp -- python -m tests.benchmarks.llama_cpp [run|share]

Our share is all that is not the converter or the engine: the tiny model, its measurement, and its files.
"""

import os
import statistics
import sys
import time
from collections import Counter

from tests.helpers import run_suite

# Our share is timed on every third architecture.
_STRIDE = 3


def run():
    options = "--impl=convert-hf-to-gguf", "--impl-model=all", "--impl-grade=values"
    start = time.perf_counter()
    done = run_suite(*options, "-n2", "-q", env={"OMP_NUM_THREADS": "1"})
    seconds = time.perf_counter() - start
    print(f"{len(done.verdicts)} architectures in {seconds:.0f} s; the target is 180 s")
    print(dict(Counter(done.verdicts.values())))
    if done.status:
        sys.exit(done.output[-3000:])


def share():
    os.environ["OMP_NUM_THREADS"] = "1"
    from shardcheck.authoring.models.probed import probed_whole
    from shardcheck.authoring.sweeps.probing import engine_cases
    from shardcheck.contract.errors import InputError, Unsupported
    from shardcheck.forms.form import Form
    from shardcheck.models.from_transformers import specs_for
    from shardcheck.models.from_transformers.model_types import causal_types

    def seconds(kind):
        start = time.process_time()
        try:
            specs = specs_for([kind], ["any"])[:1]
            probed_whole(engine_cases([], Form.parse("hf"), specs, lambda _: False)[0])
        except (InputError, Unsupported):
            return None
        return time.process_time() - start

    # The first pays for the imports.
    seconds("olmoe")
    times = {kind: spent for kind in causal_types()[::_STRIDE] if (spent := seconds(kind))}
    slowest = max(times, key=times.get)
    print(
        f"our share of {len(times)} models: mean {statistics.mean(times.values()):.2f} s (target 0.5), "
        f"median {statistics.median(times.values()):.2f} s, slowest {slowest} at {times[slowest]:.2f} s"
    )


if __name__ == "__main__":
    for part in sys.argv[1:] or ["run", "share"]:
        {"run": run, "share": share}[part]()
