"""What the harness costs: python -m tests.benchmarks.harness [corpus|doors|models]"""

import json
import shlex
import statistics
import sys
import tempfile
import time
from collections import defaultdict
from dataclasses import replace
from functools import partial
from importlib.metadata import version
from importlib.util import find_spec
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
from shardcheck.suite.starting import collecting_seldom
from tests.helpers import python, run_suite

# As after a plain `pip install`, compiled modules are kept.
ENV = {"PYTHONDONTWRITEBYTECODE": ""}
ONE_CASE = "--impl-select=even/rows-2-to-4"
CHECK_A_RECIPE = """
import shardcheck
from shardcheck.reference import reshard
rows = {"mesh": {"tp": 2}, "shard": [{"match": "*", "dims": {"tp": 0}}]}
shardcheck.check(reshard, {"tensors": {"w": [4, 3]}, "source": rows})
"""
CHECK_MODELS = """
import shardcheck
from shardcheck.reference.models.converting import convert_model
shardcheck.check(convert_model, reads="dcp", writes="hf")
"""
WITH_TORCH = "import shutil, sys, torch; shutil.copytree(*sys.argv[1:])"
WITH_TRANSFORMERS = """
import sys
from transformers import AutoModelForCausalLM
AutoModelForCausalLM.from_pretrained(sys.argv[1]).save_pretrained(sys.argv[2])
"""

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


def replayer(tape):
    """An implementation that speaks the protocol, with the reference's answers to all but model cases."""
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
    operations = [operation for operation in OPERATIONS if operation != "convert_model"]
    hello = json.dumps({"protocol": 1, "name": "replayer", "operations": operations, "features": EVERYTHING})
    return "cmd:" + shlex.join([sys.executable, "-c", REPLAYER, str(tape), hello])


def script(code):
    done = python("-c", code, env=ENV)
    assert done.returncode == 0, done.stderr


def suite(spec, *more):
    """Gives the number of cases."""
    done = run_suite(f"--impl={spec}", "-q", *more, env=ENV)
    assert done.status == 0, done.output
    return len(done.results)


def command(words, *more):
    forms = "--impl-reads=hf", "--impl-writes=hf", "--impl-grade=values"
    return partial(suite, f"run:{shlex.join(words)} {{input}} {{output}}", *forms, *more)


def timed(job):
    start = time.perf_counter()
    count = job()
    return time.perf_counter() - start, count


def medians(jobs, repeats=3):
    """Each job's seconds, their ratio to `import torch`, and its cases. The jobs take turns."""
    jobs = {"import torch": partial(script, "import torch"), **jobs}
    rounds = [[*map(timed, jobs.values())] for _ in range(repeats)]
    (torch, _), *others = [statistics.median_low(runs) for runs in zip(*rounds, strict=True)]
    print(f"ml_dtypes {version('ml_dtypes')}; medians of {repeats} whole runs; import torch: {torch:.2f} s")
    return {name: (s, s / torch, count) for name, (s, count) in zip([*jobs][1:], others, strict=True)}


def corpus():
    ((seconds, ratio, count),) = medians({"": partial(suite, "reference", "--impl-exact-codes")}).values()
    print(f"the reference, all {count} cases: {seconds:.1f} s")
    print(f"2,000 cases of the corpus: {ratio * 2000 / count:.1f} times `import torch` (target: 10)")


def doors():
    with tempfile.TemporaryDirectory() as name:
        program = replayer(Path(name))
        jobs = {
            "pytest, the reference (target: 1.5)": partial(suite, "reference", ONE_CASE),
            "check, a recipe": partial(script, CHECK_A_RECIPE),
            "check, every model from dcp to hf": partial(script, CHECK_MODELS),
            "run:, cp, Llama": command(["cp", "-r"], "--impl-model=llama"),
            "run:, cp, every model": command(["cp", "-r"]),
            "run:, a script with torch, Llama": command(
                [sys.executable, "-c", WITH_TORCH], "--impl-model=llama"
            ),
            "run:, a script with torch, every model": command([sys.executable, "-c", WITH_TORCH]),
            "cmd:, recorded answers, the first case": partial(
                suite, program, f"--impl-select={next(iter(load_corpus().cases))}"
            ),
            "cmd:, recorded answers (target: 10 ms a case)": partial(
                suite, program, "-m", "not convert_model"
            ),
        }
        if find_spec("transformers"):
            words = [sys.executable, "-c", WITH_TRANSFORMERS]
            jobs["run:, a script with transformers, Llama"] = command(words, "--impl-model=llama")
        for job, (seconds, ratio, count) in medians(jobs).items():
            cases = f"{count:5} cases, {1000 * seconds / count:6.1f} ms each" if count else ""
            print(f"{job:48}{seconds:5.1f} s, {ratio:5.2f} times that {cases}")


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
        assert not Runner(client, {}).run(replace(case, twin=None)).failed, case.id
        yield time.perf_counter() - start - client.seconds


# As under pytest. Otherwise a case at random pays for a walk through all of torch's objects.
@collecting_seldom()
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
    for benchmark in (corpus, doors, models):
        if sys.argv[1:] in ([], [benchmark.__name__]):
            benchmark()
