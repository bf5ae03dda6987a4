"""The cases that a converter with an engine gets: for each model its own, and one for each setting."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from importlib.util import find_spec
from typing import Any

from shardcheck.authoring.models.probed import study_of
from shardcheck.authoring.operations.convert_model import request_of
from shardcheck.authoring.recipes import make_cases, parse_recipe
from shardcheck.authoring.sweeps.sweeping import sweep, worth_sweeping
from shardcheck.authoring.sweeps.training import is_out_of_place
from shardcheck.contract.errors import InputError, Unsupported
from shardcheck.contract.operations import SETTINGS
from shardcheck.contract.progress import counted
from shardcheck.corpus.case import Case
from shardcheck.forms.conversion import OPERATION, misfit, spec_of
from shardcheck.forms.form import Form
from shardcheck.models.catalogue import ModelSpec, builtin_models

ANY = Form.parse("any")


def engine_cases(
    corpus: Iterable[Case],
    reads: Form,
    specs: Sequence[ModelSpec] = (),
    wants_settings: Callable[[str], bool] = lambda case_id: True,
) -> list[Case]:
    """With no `specs`, of the models whose logits are frozen. Raises `InputError` if there would be none.

    Finding a model's settings takes a measurement, so `wants_settings` is first given the id of its case.
    """
    frozen: dict[str, list[Case]] = {}
    for case in corpus:
        if case.needs_engine and case.request["model_name"] in builtin_models():
            frozen.setdefault(case.request["model_name"], []).append(case)
    wanted = [*specs] or [builtin_models()[name] for name in frozen] or [*builtin_models().values()]
    usual = [spec for spec in wanted if not is_out_of_place(spec.name, reads, ANY)]
    wanted = worth_sweeping(usual, reads) or wanted
    wanted = [spec for spec in wanted if spec.name in frozen or find_spec("transformers")]
    if not wanted:
        raise InputError(
            f"only the logits of {', '.join(frozen) or 'no model'} are frozen; "
            "others need transformers: pip install 'shardcheck[models]'"
        )
    # Each by itself, so that a case has one name whichever models are run with it.
    sweeps = [sweep([spec], reads, ANY, each=1, defects_every=0, logits=True) for spec in wanted]
    if not (entries := [entry for found, _ in sweeps for entry in found]):
        misfits = sweeps[0][1]
        name = min(misfits)
        raise InputError(f"there is no case from {reads} to an engine: for the model {name}, {misfits[name]}")
    names, cases = {spec.name for spec in wanted}, list[Case]()
    for entry in counted(entries, "Measuring models"):
        name = entry["model"]
        # The settings of a built-in variant are those of its architecture.
        is_variant = name in builtin_models() and any(
            name.startswith(f"{other}-") for other in names & {*frozen}
        )
        cases += _cases(
            entry, reads, frozen.get(name, []), (lambda _: False) if is_variant else wants_settings
        )
    return cases


def _cases(
    entry: dict[str, Any], reads: Form, frozen: list[Case], wants_settings: Callable[[str], bool]
) -> Iterator[Case]:
    spec, prefix = spec_of(request_of(entry)), f"{reads.name}-to-engine"
    frozen = [case for case in frozen if spec_of(case.request) == spec]
    if frozen and not misfit(frozen[0].request, [reads], []):
        yield from frozen
        return
    settings = [case.deferred["setting"] for case in frozen if case.grade == SETTINGS]
    if not frozen and wants_settings(f"swept/{prefix}-{entry['name']}"):
        # Its own case will say why there are none.
        with suppress(Unsupported):
            settings = [name for name in study_of(spec).shown if re.fullmatch(r"[\w.]+", name, re.ASCII)]
    document = {"operation": OPERATION, "family": "swept", **entry, "name": f"{prefix}-{entry['name']}"}
    document |= {"purpose": "The converted model computes other logits.", "settings": settings}
    # What a model computes does not depend on the form that it is stored in.
    known = {case.deferred.get("setting"): case for case in frozen}
    for case in make_cases(parse_recipe(document, "the sweep")):
        if same := known.get(case.deferred.get("setting")):
            probe = {"probe": same.deferred["probe"]}
            case = replace(case, tensors=same.tensors, deferred={**case.deferred, **probe})
        yield case
