"""The seeded bugs in weights under the target `any`: python -m tests.benchmarks.mapped_bugs

Each bug converts as it does in a case that it fails, but the suite is told nothing of the target. The mapping
is learnt from the same converter without the bug.
"""

import tempfile
from collections import Counter
from contextlib import suppress
from dataclasses import replace
from functools import cache
from itertools import islice
from pathlib import Path

from shardcheck.contract.errors import InputError, Refusal, Unsupported
from shardcheck.corpus.discovery import Corpus, load_corpus
from shardcheck.forms.conversion import OPERATION, conversion_of, forms_of, misfit, spec_of
from shardcheck.forms.form import Form
from shardcheck.mutants.bugs.model_base import ModelConverter
from shardcheck.mutants.catalogue import catalogue
from shardcheck.mutants.hunting import catches
from shardcheck.runner.clients import InProcess
from shardcheck.runner.forms import declared_forms
from shardcheck.runner.mappings import lessons
from shardcheck.runner.running import Runner
from tests.model_helpers import model_case

CASES_TRIED = 4


def runner_of(converter, source, target, folder=None):
    class Unknown:
        reads, writes, features, drops = source, "any", ModelConverter.features, ("mtp",)

        def convert_model(self, request):
            form = Form.parse(target)
            document = {**request.document, "target_form": {"name": form.name, "settings": form.given}}
            try:
                conversion_of(document)
            except Refusal as refusal:
                raise Unsupported(str(refusal)) from refusal
            return converter().convert_model(replace(request, document=document))

    runner = Runner(InProcess(Unknown()), {})
    runner.mapping = folder
    return runner


def case_of(model, source):
    return model_case(model, source, "any")


@cache
def learnt(model, source, target, root):
    runner, case = runner_of(ModelConverter, source, target), case_of(model, source)
    verdict = runner.run(case).verdict
    assert verdict == "unproven", f"a right converter of {model} from {source} to {target} is {verdict}"
    (lesson,) = lessons(runner, [case], {case.id: verdict})
    if not lesson.text:
        return None, lesson.reason
    lesson.file_in(folder := Path(tempfile.mkdtemp(dir=root))).write_text(lesson.text)
    outcome = runner_of(ModelConverter, source, target, folder).run(case)
    return (folder, "") if outcome.verdict == "pass" else (None, outcome.message)


def plain_cases():
    """Valid cases of plain weights, those with the fewest settings first."""
    cases = [case for case in load_corpus().cases.values() if case.operation == OPERATION and not case.twin]
    cases = [case for case in cases if not case.needs_engine and not case.request.get("reload")]
    plain = [case for case in cases if not any(form.extras for form in forms_of(case.request))]
    return sorted(plain, key=lambda case: len(str(forms_of(case.request)[1])))


def verdicts(bug, cases, root):
    """With no mapping and with one, or None if it shows in no plain weights."""
    found, reason = None, ""
    reads, writes = map(declared_forms, (bug.implementation.reads, bug.implementation.writes))
    fitting = (case for case in cases if not misfit(case.request, reads, writes))
    for case in islice((each for each in fitting if is_wrong(bug, each)), CASES_TRIED):
        model, (source, target) = spec_of(case.request).name, forms_of(case.request)
        source, target = str(source), str(plainest(bug, model, source, target))
        case = case_of(model, source)
        unpinned = runner_of(bug.implementation, source, target).run(case).verdict
        folder, reason = learnt(model, source, target, root)
        if folder:
            return unpinned, runner_of(bug.implementation, source, target, folder).run(case).verdict
        found = unpinned, f"no mapping for {model} to {target}: {reason:.200}"
    return found


def plainest(bug, model, source, target):
    """The target without the kinds of parallelism that the bug does not need."""
    for keys in (("pp", "vpp"), ("ep", "etp"), ("tp",)):
        plainer = Form(target.name, {key: value for key, value in target.given.items() if key not in keys})
        with suppress(InputError):
            if plainer != target and is_wrong(bug, model_case(model, str(source), str(plainer))):
                target = plainer
    return target


def is_wrong(bug, case):
    found = catches(bug, Corpus({case.id: case}, {}, set()))
    return any(outcome.verdict == "wrong" and outcome.wrong_tensors for _, outcome in found)


def is_in_weights(bug):
    return issubclass(bug.implementation, ModelConverter) and {*bug.causes} - {"config_changed"}


def main():
    cases, counts = plain_cases(), Counter()
    with tempfile.TemporaryDirectory() as root:
        for bug in filter(is_in_weights, catalogue()):
            if found := verdicts(bug, cases, root):
                print(f"{bug.name:48} {found[0]:10} {found[1]}", flush=True)
                counts.update(bugs=1, unpinned=found[0] == "wrong", pinned=found[1] == "wrong")
    print("of {bugs} bugs, {unpinned} fail with no mapping and {pinned} with one".format_map(counts))


if __name__ == "__main__":
    main()
