"""Mutate the reference with cosmic-ray's operators, with the corpus as the only test.

    pip install cosmic-ray
    python tests/benchmarks/mutation.py [GLOB...] [--sample N]

No file is changed: each mutant is compiled in a forked process, which stops at the first case that it fails.
mutation_survivors.toml says why each survivor survives. Exits 1 if it leaves one out.
"""

import argparse
import ast
import gc
import importlib
import importlib.machinery
import os
import random
import resource
import signal
import sys
import tomllib
import warnings
from collections import Counter, namedtuple
from contextlib import ExitStack
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path

import torch
from cosmic_ray import plugins
from cosmic_ray.ast import ast_nodes, get_ast
from cosmic_ray.mutating import mutate_code

import shardcheck.reference
from shardcheck.contract import fragments
from shardcheck.contract.operations import RESULT_FILE
from shardcheck.corpus.discovery import load_corpus
from shardcheck.corpus.staging import staged
from shardcheck.judge.grading import judge
from shardcheck.runner.calling import call

REFERENCE = Path(shardcheck.reference.__file__).parent
OPERATIONS = ("reshard", "manifest", "plan")
# What a child imports anew, so that every user of the mutated module sees the mutant.
RELOADED = (
    "shardcheck.reference",
    "shardcheck.impls.reference",
    "shardcheck.contract.fragments",
    "shardcheck.contract.records",
)
CPU_SECONDS_PER_CASE = 3
SPARE_MEMORY = 2**30
UNIMPORTABLE, SURVIVED, WRONG_CODE, DIED = "does not import", "survived", "wrong code", "hung or died"

Trial = namedtuple("Trial", "case stage answer called")


@dataclass
class Mutant:
    name: str
    path: Path
    source: str
    operator: object
    occurrence: int

    @cached_property
    def code(self):
        return mutate_code(self.source, self.operator, self.occurrence)

    def change(self):
        """The first line that differs: its number, and its text before and after."""
        lines = enumerate(zip(self.source.splitlines(), self.code.splitlines(), strict=False), 1)
        return next(((n, old.strip(), new.strip()) for n, (old, new) in lines if old != new), (0, "", ""))


def modules():
    paths = [*REFERENCE.glob("*.py"), *REFERENCE.glob("transforms/*.py")]
    named = {path.relative_to(REFERENCE).as_posix(): path for path in sorted(paths)}
    return named | {"contract/fragments.py": Path(fragments.__file__)}


def mutants_of(name, path):
    source = path.read_text()
    nodes = list(ast_nodes(get_ast(source)))
    for kind in map(plugins.get_operator, sorted(plugins.operator_names())):
        if not kind.arguments():
            operator = kind()
            count = sum(1 for node in nodes for _ in operator.mutation_positions(node))
            yield from (Mutant(name, path, source, operator, occurrence) for occurrence in range(count))


def load_reference(mutant):
    class Loader(importlib.machinery.SourceFileLoader):
        def get_code(self, _):
            return compile(mutant.code, self.path, "exec")

    class Finder:
        @staticmethod
        def find_spec(name, path, target=None):
            spec = importlib.machinery.PathFinder.find_spec(name, path)
            if spec and spec.origin == str(mutant.path):
                spec.loader = Loader(name, spec.origin)
                return spec
            return None

    if mutant:
        for name in [name for name in sys.modules if name.startswith(RELOADED)]:
            del sys.modules[name]
        del shardcheck.reference
        sys.meta_path.insert(0, Finder)
        importlib.import_module("shardcheck.reference")
        if mutant.name.startswith("transforms/"):
            importlib.import_module(f"shardcheck.reference.transforms.{mutant.path.stem}")
    return importlib.import_module("shardcheck.impls.reference").Reference()


def ask(reference, case, stage):
    """The reply, and the bytes of any tensors with it."""
    reply, result = call(reference, case.operation, stage.input, stage.output), stage.output / RESULT_FILE
    return reply, reply.status == "ok" and result.exists() and result.read_bytes()


def baseline(case, stage):
    called = set()
    sys.settrace(lambda frame, *_: called.add(frame.f_code))
    answer = ask(load_reference(None), case, stage)
    sys.settrace(None)
    if judge(case, answer[0], stage, exact_codes=True).failed:
        sys.exit(f"the reference itself fails {case.id}")
    return Trial(case, stage, answer, {(code.co_filename, code.co_name) for code in called})


def reaching(mutant, trials):
    """The trials that call the mutated function. What it returns to others, a cache may hide."""
    line = mutant.change()[0]
    for node in ast.walk(ast.parse(mutant.source)):
        if isinstance(node, ast.FunctionDef) and node.lineno <= line <= node.end_lineno:
            if "cache" in str([ast.unparse(decorator) for decorator in node.decorator_list]):
                break
            return [trial for trial in trials if (str(mutant.path), node.name) in trial.called]
    return trials


def first_catch(mutant, trials):
    signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS_PER_CASE)
    try:
        reference = load_reference(mutant)
    except Exception:
        return UNIMPORTABLE
    result = SURVIVED
    for case, stage, right, _ in reaching(mutant, trials):
        signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS_PER_CASE)
        # A mutant that opens the FIFO case's file waits without using any CPU.
        signal.alarm(60)
        reply, _ = answer = ask(reference, case, stage)
        if answer != right and judge(case, reply, stage).failed:
            return case.id
        if case.codes and reply.code not in case.codes:
            result = WRONG_CODE
    return result


def in_child(mutant, trials):
    reading, writing = os.pipe()
    if (pid := os.fork()) == 0:
        try:
            used = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
            resource.setrlimit(resource.RLIMIT_AS, (used + SPARE_MEMORY,) * 2)
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            os.write(writing, first_catch(mutant, trials).encode())
        finally:
            os._exit(0)
    os.close(writing)
    with os.fdopen(reading) as pipe:
        result = pipe.read() or DIED
    os.waitpid(pid, 0)
    return result


def label_of(mutant, labels):
    number, old, new = mutant.change()
    for entry in labels:
        if entry["file"] == mutant.name and new in entry["mutants"]:
            return entry["label"]
    print(f"{mutant.name}:{number}\n  - {old}\n  + {new}", flush=True)
    return "not labelled"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("globs", nargs="*", default=["*"], help="only these files, such as 'transforms/*'")
    parser.add_argument("--sample", type=int, help="only this many mutants, drawn with a fixed seed")
    options = parser.parse_args()
    chosen = {n: path for n, path in modules().items() if any(fnmatchcase(n, g) for g in options.globs)}
    mutants = [mutant for name, path in chosen.items() for mutant in mutants_of(name, path)]
    print(f"{len(mutants)} mutants of {len(chosen)} files", flush=True)
    if options.sample and options.sample < len(mutants):
        mutants = [mutants[i] for i in sorted(random.Random(0).sample(range(len(mutants)), options.sample))]
    labels = tomllib.loads(Path(__file__).with_name("mutation_survivors.toml").read_text()).get("group", [])
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    totals = Counter()
    with ExitStack() as stack:
        cases = [case for case in load_corpus().cases.values() if case.operation in OPERATIONS]
        trials = [baseline(case, stack.enter_context(staged(case))) for case in cases]
        # Or each child would copy the whole heap on its first collection.
        gc.freeze()
        for mutant in mutants:
            result = in_child(mutant, trials)
            if result == SURVIVED:
                totals[f"survived: {label_of(mutant, labels)}"] += 1
            elif result in (UNIMPORTABLE, WRONG_CODE, DIED):
                totals[result] += 1
            else:
                totals["caught by a case"] += 1
                # Neighbouring mutants tend to fall to the same case.
                trials.sort(key=lambda trial, result=result: trial.case.id != result)
    print(f"{len(mutants)} mutants against {len(cases)} cases")
    for result, count in sorted(totals.items()):
        print(f"{count:6}  {result}")
    sys.exit("survived: not labelled" in totals)


if __name__ == "__main__":
    main()
