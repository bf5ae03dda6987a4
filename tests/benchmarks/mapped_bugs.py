"""The seeded bugs of converters under the target `any`: python -m tests.benchmarks.mapped_bugs [GLOB]

Each bug converts as it does in a case that it fails, but the suite is told nothing of the target. The mapping
is learnt from the same converter without the bug. Some of the engines' seeded bugs need transformers.
Exits 1 if a bug in weights does not fail under its mapping.
"""

import copy
import sys
import tempfile
from collections import Counter
from fnmatch import fnmatch
from functools import cache
from pathlib import Path
from types import SimpleNamespace

from shardcheck.authoring.models.making import made_whole
from shardcheck.contract.errors import InputError, Refusal, Unsupported
from shardcheck.corpus.discovery import Corpus, load_corpus
from shardcheck.corpus.features.convert_model import SWITCHES
from shardcheck.corpus.features.opt_in import EVERYTHING
from shardcheck.forms.conversion import OPERATION, conversion_of, forms_of, misfit, spec_of
from shardcheck.forms.form import Form
from shardcheck.models.catalogue import builtin_models
from shardcheck.models.from_transformers import specs_for
from shardcheck.mutants.bugs.model_base import ModelConverter
from shardcheck.mutants.catalogue import catalogue
from shardcheck.mutants.hunting import catches
from shardcheck.runner.clients import InProcess
from shardcheck.runner.forms import declared_forms
from shardcheck.runner.mappings import lessons
from shardcheck.runner.running import Runner
from tests.model_helpers import model_case
from tests.seeded_ports import OTHER_BUGS, WEIGHT_BUGS

# What a mapping does not speak of.
SETTINGS = "in settings or side files"
INVALID = "in refusing bad input"
EXTRAS = {
    "adapter": "in merging or moving an adapter",
    "optimizer": "in optimizer state",
    "quant": "in writing quantised weights",
}


def writing(target, converter=ModelConverter):
    """It writes this form, whatever the request says."""

    def convert_model(request):
        form = Form.parse(target)
        document = {**request.document, "target_form": {"name": form.name, "settings": form.given}}
        try:
            conversion_of(document)
        except Refusal as refusal:
            raise Unsupported(str(refusal)) from refusal
        # A copy of the request would not tell the suite that the source was changed.
        vars(request)["document"] = document
        return converter().convert_model(request)

    return convert_model


def runner_of(convert, case, folder=None):
    reads = str(forms_of(case.request)[0])
    unknown = SimpleNamespace(
        convert_model=convert, reads=reads, writes="any", features=EVERYTHING, drops=("mtp",)
    )
    runner = Runner(InProcess(unknown), {})
    runner.mapping = folder
    return runner


def case_of(spec, source="hf", **keys):
    return model_case(source=source, target="any", **spec.recipe_keys(), **keys)


def learnt(spec, target, root):
    """The folder with the right converter's mapping."""
    if (folder := Path(root, f"{spec.name} {target}")).exists():
        return folder
    case = case_of(spec)
    convert = writing(target) if target else lambda request: request.checkpoint
    runner = runner_of(convert, case)
    (lesson,) = lessons(runner, [case], {case.id: runner.run(case).verdict})
    assert lesson.text, f"no mapping for {spec.name} to {target}: {lesson.reason}"
    folder.mkdir()
    lesson.file_in(folder).write_text(lesson.text)
    return folder


def verdicts(wrong, right, case, folder):
    """With no mapping and with one. The right converter must not fail, or these would show nothing."""
    for pinned, wanted in ((None, "unproven"), (folder, "pass")):
        outcome = runner_of(right, case, pinned).run(case)
        assert outcome.verdict == wanted, f"a right converter is {outcome.verdict}: {outcome.message}"
    return tuple(runner_of(wrong, case, pinned).run(case).verdict for pinned in (None, folder))


@cache
def model_cases():
    """Valid ones, those that a mapping can speak of first, and then those with the fewest settings."""
    cases = (case for case in load_corpus().cases.values() if case.operation == OPERATION)
    valid = (case for case in cases if not (case.twin or case.needs_engine))
    valid = (case for case in valid if forms_of(case.request)[1].name != "any")
    return sorted(
        valid, key=lambda case: (bool(beyond(*forms_of(case.request))), len(str(forms_of(case.request)[1])))
    )


def beyond(source, target):
    return next((EXTRAS[key] for key in (*target.extras, *source.extras.keys() & {"adapter"})), None)


def of_mutant(bug, root):
    """Its two verdicts, or else where the bug lies."""
    reads, writes = map(declared_forms, (bug.implementation.reads, bug.implementation.writes))
    if len(reads) == len(writes) == 1 and (reason := beyond(*reads, *writes)):
        return reason
    cases = [case for case in model_cases() if not misfit(case.request, reads, writes)]
    for case in cases * bool(bug.causes):
        for _, outcome in catches(bug, Corpus({case.id: case}, {}, set())):
            if outcome.cause == "config_changed":
                return SETTINGS
            if reason := beyond(*forms_of(case.request)):
                return reason
            model, (source, target) = spec_of(case.request), map(str, forms_of(case.request))
            keys = {key: True for key in SWITCHES if case.request.get(key)}
            converters = writing(target, bug.implementation), writing(target)
            return verdicts(*converters, case_of(model, source, **keys), learnt(model, target, root))
    assert not bug.causes, "it fails no valid case"
    return INVALID


def of_port(bug, root):
    case = case_of(spec := builtin_models().get(bug.model) or specs_for([bug.model], ["any"])[0])
    whole = made_whole(case)
    tensors = dict(before := whole.origins["wanted"])
    bug.mistake(tensors, copy.deepcopy(whole.request["config"]))
    if all(tensors[name] is before[name] for name in before):
        return SETTINGS
    return verdicts(bug.convert_model, lambda request: request.checkpoint, case, learnt(spec, None, root))


def is_of_a_converter(bug):
    return hasattr(bug.implementation, "writes") and hasattr(bug.implementation, "convert_model")


def main(glob="*"):
    jobs = [("converters", of_mutant, bug) for bug in catalogue() if is_of_a_converter(bug)]
    jobs += [("ports", of_port, bug) for bug in (*WEIGHT_BUGS, *OTHER_BUGS)]
    counts, others = {"converters": Counter(), "ports": Counter()}, Counter()
    with tempfile.TemporaryDirectory() as root:
        for family, job, bug in (each for each in jobs if fnmatch(each[2].name, glob)):
            try:
                found = job(bug, root)
            except (AssertionError, InputError) as error:
                found = "", " ".join(str(error).split())[:300]
            if isinstance(found, str):
                others[found] += 1
            else:
                counts[family].update(bugs=1, unpinned=found[0] == "wrong", pinned=found[1] == "wrong")
            print(
                f"{bug.name:48}", found if isinstance(found, str) else "{:10} {}".format(*found), flush=True
            )
    for family, count in counts.items():
        summary = "of {bugs} bugs in weights, {unpinned} fail with no mapping and {pinned} with one"
        print(f"{family}: {summary.format_map(count)}")
    print("not counted:", ", ".join(f"{count} {where}" for where, count in others.items()))
    sys.exit(any(count["pinned"] < count["bugs"] for count in counts.values()))


if __name__ == "__main__":
    main(*sys.argv[1:])
