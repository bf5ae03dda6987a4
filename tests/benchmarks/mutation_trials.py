"""What the unchanged reference does with each case: its answer, its lines and its cost. Kept between runs."""

import hashlib
import importlib
import pickle
import shutil
import sys
import time
from dataclasses import dataclass
from pathlib import Path

from shardcheck.authoring.models.making import made_whole
from shardcheck.corpus.case import Case
from shardcheck.corpus.staging import Stage, stage_in
from shardcheck.impls.reference import Reference
from shardcheck.judge.grading import judge
from shardcheck.runner.calling import call
from tests.benchmarks.mutation_mutants import FILES, FRAGMENTS, module_of

CACHE = Path(__file__).parents[2] / "build" / "mutation"
NAMES = {str(path): name for name, path in FILES.items()}


@dataclass
class Trial:
    case: Case
    stage: Stage
    answer: tuple
    # For each file, the lines that ran.
    lines: dict
    seconds: float

    def fails(self, reply):
        return judge(_whole(self.case), reply, self.stage).failed


def ask(reference, case, stage):
    """The reply, and a digest of the files with it."""
    shutil.rmtree(stage.output)
    stage.output.mkdir()
    reply = call(reference, case.operation, stage.input, stage.output)
    files = (path.read_bytes() for path in sorted(stage.output.rglob("*")) if path.is_file())
    return reply, hashlib.sha256(b"".join(files)).digest()


def trials_of(cases):
    """Cheapest first."""
    modules = [importlib.import_module(module_of(name)) for name in FILES]
    cached = [value for module in modules for value in vars(module).values() if hasattr(value, "cache_clear")]
    cached = [function for function in cached if function.__module__.startswith("shardcheck.reference")]
    sources = [*FILES.values(), *sorted(FILES[FRAGMENTS].parent.rglob("*.py"))]
    version = hashlib.sha256(b"".join(map(Path.read_bytes, sources))).hexdigest()[:16]
    trials = [_trial(case, CACHE / version / case.digest[-16:], cached) for case in cases]
    # Or each child would do the libraries' lazy imports again.
    for trial in {trial.case.family: trial for trial in trials if not trial.case.codes}.values():
        trial.fails(ask(Reference(), trial.case, trial.stage)[0])
    return sorted(trials, key=lambda trial: trial.seconds)


def _trial(case, folder, cached):
    record = folder / "baseline.pickle"
    if not record.exists():
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        # A cached function's lines would count only for the first case that calls it.
        for function in cached:
            function.cache_clear()
        made = _whole(case)
        record.write_bytes(pickle.dumps(_baseline(made, stage_in(folder, made))))
    return Trial(case, Stage(folder / "input", folder / "output", {}), *pickle.loads(record.read_bytes()))


def _baseline(case, stage):
    lines = {}

    def on_line(frame, *_):
        lines.setdefault(NAMES[frame.f_code.co_filename], set()).add(frame.f_lineno)
        return on_line

    start = time.process_time()
    sys.settrace(lambda frame, *_: on_line if frame.f_code.co_filename in NAMES else None)
    answer = ask(Reference(), case, stage)
    sys.settrace(None)
    seconds = time.process_time() - start
    if judge(case, answer[0], stage, exact_codes=True).failed:
        sys.exit(f"the reference itself fails {case.id}")
    return answer, lines, seconds


def _whole(case):
    return made_whole(case) if case.deferred else case
