"""What the harness costs, and how long the corpus takes: python -m tests.benchmarks.harness"""

import json
import shlex
import statistics
import sys
import tempfile
import time
from pathlib import Path

from shardcheck.contract.operations import OPERATIONS
from shardcheck.corpus.discovery import load_corpus
from shardcheck.corpus.staging import staged
from shardcheck.impls.reference import Reference
from shardcheck.runner.calling import call
from tests.helpers import run_suite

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


def timed(spec):
    start = time.perf_counter()
    run = run_suite(f"--impl={spec}", "--impl-exact-codes", "-q")
    seconds = time.perf_counter() - start
    assert set(run.verdicts.values()) == {"pass"}, run.output
    return seconds


def main():
    with tempfile.TemporaryDirectory() as name:
        count = record(Path(name))
        replayer = "cmd:" + shlex.join([sys.executable, "-c", REPLAYER, name, *OPERATIONS])
        rounds = [(timed(replayer), timed("reference")) for _ in range(3)]
    harness, reference = map(statistics.median, zip(*rounds, strict=True))
    print(f"{count} cases; median of 3 whole pytest runs, start-up and report included")
    print(f"recorded answers: {harness:5.1f} s, {1000 * harness / count:.1f} ms a case (target: under 10 ms)")
    print(f"the reference:    {reference:5.1f} s, {reference / harness:.1f} times that (target: under 20 s)")


if __name__ == "__main__":
    main()
