"""What the harness costs, and how long the corpus takes: python -m tests.benchmarks.harness"""

import json
import shlex
import statistics
import sys
import tempfile
import time
from importlib.metadata import version
from pathlib import Path

from shardcheck.contract.operations import OPERATIONS
from shardcheck.corpus.discovery import load_corpus
from shardcheck.corpus.staging import staged
from shardcheck.impls.reference import Reference
from shardcheck.runner.calling import call
from tests.helpers import python, run_suite

ROUNDS = 3

# Gives recorded answers, in the order in which they were asked for. All else that a run takes is the harness.
REPLAYER = """
import json, shutil, sys
from pathlib import Path
tape, operations = Path(sys.argv[1]), sys.argv[2:]
replies = json.loads((tape / "replies.json").read_text())
for line in sys.stdin:
    message = json.loads(line)
    if message["op"] == "hello":
        print(json.dumps({"protocol": 1, "name": "replayer", "operations": operations}), flush=True)
        continue
    number, reply = replies.pop(0)
    for path in (tape / str(number)).iterdir():
        shutil.copyfile(path, Path(message["output"], path.name))
    print(json.dumps(reply), flush=True)
"""


def record(tape):
    corpus, asked = load_corpus(), {}
    for case in corpus.cases.values():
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
        replayer = "cmd:" + shlex.join([sys.executable, "-c", REPLAYER, name, *OPERATIONS])
        torch, one, whole, harness = medians(
            [
                (python, "-c", "import torch"),
                suite("reference", "--impl-select=even/rows-2-to-4"),
                suite("reference"),
                suite(replayer),
            ]
        )
    print(f"{count} cases; ml_dtypes {version('ml_dtypes')}; medians of {ROUNDS} whole runs")
    print(f"import torch:          {torch:5.1f} s")
    print(f"the reference, 1 case: {one:5.1f} s, {one / torch:.2f} times that (target: 1.5)")
    print(f"the reference, all:    {whole:5.1f} s, {whole / torch:.2f} times that (target: 3.5)")
    print(f"recorded answers:      {harness:5.1f} s, {1000 * harness / count:.1f} ms a case (target: 10 ms)")


if __name__ == "__main__":
    corpus()
