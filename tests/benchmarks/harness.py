"""What the harness costs: python -m tests.benchmarks.harness [corpus|models]"""

import json
import shlex
import statistics
import sys
import tempfile
import time
from collections import defaultdict
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path

from shardcheck.contract.operations import OPERATIONS
from shardcheck.corpus.discovery import load_corpus
from shardcheck.corpus.features.opt_in import EVERYTHING
from shardcheck.corpus.staging import staged
from shardcheck.forms.conversion import conversion_of
from shardcheck.impls.reference import Reference
from shardcheck.runner.calling import call
from shardcheck.runner.clients import InProcess
from shardcheck.runner.running import Runner
from tests.helpers import python, run_suite

ROUNDS = 3

# Gives recorded answers, in the order in which they were asked for. All else that a run takes is the harness.
REPLAYER = """
import json, shutil, sys
from pathlib import Path
tape, hello = Path(sys.argv[1]), sys.argv[2]
replies = json.loads((tape / "replies.json").read_text())
for line in sys.stdin:
    message = json.loads(line)
    if message["op"] == "hello":
        print(hello, flush=True)
        continue
    number, reply = replies.pop(0)
    for path in (tape / str(number)).iterdir():
        shutil.copyfile(path, Path(message["output"], path.name))
    print(json.dumps(reply), flush=True)
"""


def record(tape):
    corpus, asked = load_corpus(), {}
    for case in (case for case in corpus.cases.values() if case.operation != "convert_model"):
        asked |= {each.id: each for each in [case, *([corpus.twins[case.twin]] if case.twin else [])]}
    replies = []
    for number, case in enumerate(asked.values()):
        (tape / str(number)).mkdir()
        with staged(case) as stage:
            reply = call(Reference(), case.operation, stage.input, tape / str(number))
        replies.append([number, {"status": reply.status, "code": reply.code, "facts": reply.facts}])
    (tape / "replies.json").write_text(json.dumps(replies))
    return len(replies)


def timed(run, *arguments):
    start = time.perf_counter()
    # As after a plain `pip install`, compiled modules are kept.
    done = run(*arguments, env={"PYTHONDONTWRITEBYTECODE": ""})
    seconds = time.perf_counter() - start
    assert done.returncode == 0 if run is python else set(done.verdicts.values()) == {"pass"}, done
    return seconds


def medians(jobs):
    """The jobs take turns, after a round that warms the caches."""
    rounds = [[timed(*job) for job in jobs] for _ in range(1 + ROUNDS)][1:]
    return map(statistics.median, zip(*rounds, strict=True))


def suite(spec, *more):
    return run_suite, f"--impl={spec}", "--impl-exact-codes", "-q", *more


def corpus():
    with tempfile.TemporaryDirectory() as name:
        count = record(Path(name))
        operations = [operation for operation in OPERATIONS if operation != "convert_model"]
        hello = json.dumps(
            {"protocol": 1, "name": "replayer", "operations": operations, "features": EVERYTHING}
        )
        replayer = "cmd:" + shlex.join([sys.executable, "-c", REPLAYER, name, hello])
        torch, one, tensors, harness, whole = medians(
            [
                (python, "-c", "import torch"),
                suite("reference", "--impl-select=even/rows-2-to-4"),
                suite("reference", "-m", "not convert_model"),
                suite(replayer, "-m", "not convert_model"),
                suite("reference"),
            ]
        )
    print(f"ml_dtypes {version('ml_dtypes')}; medians of {ROUNDS} whole runs; import torch: {torch:.1f} s")
    for job, seconds, target in [
        ("one case", one, 1.5),
        (f"the {count} cases that are not models", tensors, 3.5),
        (f"all {len(load_corpus().cases)} cases", whole, 3.5),
    ]:
        print(f"the reference, {job}: {seconds:.1f} s, {seconds / torch:.2f} times that (target: {target})")
    print(f"recorded answers: {harness:.1f} s, {1000 * harness / count:.1f} ms a case (target: 10 ms)")


class Timed(InProcess):
    """The reference, with a count of the time that is the converter's."""

    seconds = 0

    def ask(self, *arguments):
        start = time.perf_counter()
        reply = super().ask(*arguments)
        self.seconds += time.perf_counter() - start
        return reply


def model_costs(client, cases):
    """Seconds for each case: making it, staging it, judging the answer, and cleaning up."""
    for case in cases:
        start, client.seconds = time.perf_counter(), 0
        # A runner that has not met it, because a twin's verdict is remembered.
        assert Runner(client, {}).run(replace(case, twin=None)).verdict == "pass", case.id
        yield time.perf_counter() - start - client.seconds


def models():
    client, pairs = Timed(Reference()), defaultdict(list)
    for case in load_corpus().cases.values():
        if case.operation == "convert_model" and not case.needs_engine:
            sides = conversion_of(case.request)
            if max(len(side.holding.ranks) for side in (sides.source, sides.target)) <= 8:
                pairs[sides.source.form.name, sides.target.form.name].append(case)
    print("ms a model case of up to 8 ranks, beside the converter (target: 50)")
    print(f"{'':32}cases   mean  median   worst")
    for (source, target), cases in sorted(pairs.items()):
        # The last case imports what these forms need, and is out of any cache by its turn.
        _, *costs = (1000 * seconds for seconds in model_costs(client, [cases[-1], *cases]))
        figures = "".join(f"{figure(costs):8.0f}" for figure in (statistics.mean, statistics.median, max))
        print(f"{f'{source} to {target}':32}{len(cases):4}{figures}")


if __name__ == "__main__":
    for benchmark in (corpus, models):
        if sys.argv[1:] in ([], [benchmark.__name__]):
            benchmark()
