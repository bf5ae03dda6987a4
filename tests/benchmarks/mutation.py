"""Mutate the reference with cosmic-ray's operators, with the corpus as the only test.

    pip install cosmic-ray
    python -m tests.benchmarks.mutation [AREA...] [--sample N] [--seed N] [--most N]

No file is changed: each mutant is compiled in a forked process, which stops at the first case that it fails.
mutation_survivors.toml says why each survivor of the default sample survives. Exits 1 for any other survivor.
"""

import argparse
import gc
import os
import random
import resource
import signal
import sys
import tomllib
import warnings
from collections import Counter
from pathlib import Path

import torch

from shardcheck.corpus.discovery import load_corpus
from tests.benchmarks.mutation_mutants import AREAS, FILES, area_of, mutants_of, reference_with
from tests.benchmarks.mutation_trials import ask, trials_of

CPU_SECONDS_PER_CASE = 3
SPARE_MEMORY = 2**30
UNIMPORTABLE, SURVIVED, WRONG_CODE, DIED = "does not import", "survived", "wrong code", "hung or died"
CAUGHT, DECLINED, UNLABELLED = "caught by a case", "calls a case unsupported", "not labelled"


def reaching(mutant, trials, catches):
    """The trials that run its statement, likeliest first."""
    if lines := mutant.statement():
        found = [trial for trial in trials if not trial.lines.get(mutant.name, set()).isdisjoint(lines)]
    else:
        found = [trial for trial in trials if area_of(mutant.name) in map(area_of, trial.lines)]
    # Cases that have caught its neighbours, and then one case for each way through its file, in turns.
    seen, turn = Counter(), {}
    for trial in found:
        way = (trial.case.family, frozenset(trial.lines.get(mutant.name, ())))
        seen[way] += 1
        turn[trial.case.id] = seen[way]
    return sorted(found, key=lambda trial: (-catches[mutant.name, trial.case.id], turn[trial.case.id]))


def first_catch(name, code, trials):
    signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS_PER_CASE)
    try:
        reference = reference_with(name, code)
    except Exception:
        return UNIMPORTABLE
    result = SURVIVED
    for trial in trials:
        signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS_PER_CASE + trial.seconds)
        # A mutant that opens the FIFO case's file waits without using any CPU.
        signal.alarm(60)
        reply, _ = answer = ask(reference, trial.case, trial.stage)
        if answer == trial.answer:
            continue
        signal.setitimer(signal.ITIMER_PROF, 0)
        if reply.status == "unsupported":
            result = DECLINED
        elif trial.case.codes and reply.status == "refused":
            result = result if reply.code in trial.case.codes else WRONG_CODE
        elif reply.status == "error" or trial.fails(reply):
            return trial.case.id
    return result


def in_child(name, code, trials):
    reading, writing = os.pipe()
    if (pid := os.fork()) == 0:
        try:
            used = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
            resource.setrlimit(resource.RLIMIT_AS, (used + SPARE_MEMORY,) * 2)
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            os.write(writing, first_catch(name, code, trials).encode())
        finally:
            os._exit(0)
    os.close(writing)
    with os.fdopen(reading) as pipe:
        result = pipe.read() or DIED
    os.waitpid(pid, 0)
    return result


def label_of(mutant, labels):
    old, new = mutant.change()
    for entry in labels:
        if entry["file"] == mutant.name and new in entry["mutants"]:
            return entry["label"]
    print(f"{mutant.name}:{mutant.line}\n  - {old}\n  + {new}", flush=True)
    return UNLABELLED


def check_control(mutant, trials):
    """A fault in the reloading would count as a catch of every mutant of the file."""
    result = in_child(mutant.name, mutant.source, reaching(mutant, trials, Counter())[:3])
    if result != SURVIVED:
        sys.exit(f"{mutant.name} fails with no mutation: {result}")


def measure(area, trials, options):
    mutants = [mutant for name in FILES if area_of(name) == area for mutant in mutants_of(name)]
    drawn = random.Random(options.seed).sample(range(len(mutants)), min(options.sample, len(mutants)))
    sample = [mutants[number] for number in sorted(drawn)]
    labels = tomllib.loads(Path(__file__).with_name("mutation_survivors.toml").read_text())["group"]
    for mutant in {mutant.name: mutant for mutant in sample}.values():
        check_control(mutant, trials)
    totals, catches = Counter(), Counter()
    for mutant in sample:
        result = in_child(mutant.name, mutant.code, reaching(mutant, trials, catches)[: options.most])
        if result == SURVIVED:
            totals[f"{SURVIVED}: {label_of(mutant, labels)}"] += 1
        elif result in (UNIMPORTABLE, WRONG_CODE, DECLINED, DIED):
            totals[result] += 1
        else:
            totals[CAUGHT] += 1
            catches[mutant.name, result] += 1
    report(f"{area}, of {len(mutants)} mutants", totals)
    return totals


def report(title, totals):
    print(f"{title}: {totals[CAUGHT] + totals[DIED]} of {totals.total() - totals[UNIMPORTABLE]} caught")
    for result, count in sorted(totals.items()):
        print(f"{count:6}  {result}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("areas", nargs="*", default=AREAS, help=f"only these, of {', '.join(AREAS)}")
    parser.add_argument("--sample", type=int, default=100, help="mutants of each area (100)")
    parser.add_argument("--seed", type=int, default=1, help="that draws them (1)")
    parser.add_argument("--most", type=int, help="cases to try on one mutant (all that reach it)")
    options = parser.parse_args()
    if unknown := set(options.areas) - set(AREAS):
        parser.error(f"{min(unknown)} is not an area")
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    # The reference is no engine, so it is never asked for logits.
    trials = trials_of(case for case in load_corpus().cases.values() if not case.needs_engine)
    print(f"{len(trials)} cases", flush=True)
    # Or each child would copy the whole heap on its first collection.
    gc.freeze()
    totals = sum((measure(area, trials, options) for area in options.areas), Counter())
    report("all", totals)
    sys.exit(f"{SURVIVED}: {UNLABELLED}" in totals)


if __name__ == "__main__":
    main()
