"""The model cases of a run: what the converter declares, what the options say instead, and what fits."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any

from shardcheck.authoring.sweeps.training import is_out_of_place
from shardcheck.contract.errors import InputError
from shardcheck.contract.operations import LOGITS_OPERATION, SETTINGS
from shardcheck.contract.protocol import Greeting
from shardcheck.corpus.case import Case
from shardcheck.corpus.discovery import Corpus
from shardcheck.corpus.features.opt_in import OPT_IN, STANDARD
from shardcheck.forms.catalogue import form_names
from shardcheck.forms.conversion import OPERATION, forms_of, spec_of
from shardcheck.forms.form import Form
from shardcheck.models.catalogue import ModelSpec, architectures, builtin_models, models_named
from shardcheck.models.from_transformers import specs_for
from shardcheck.runner.clients import Client
from shardcheck.runner.commands import template
from shardcheck.runner.commands.client import Command
from shardcheck.runner.declarations import refuse_unused
from shardcheck.runner.engines import has_engine, with_engine
from shardcheck.runner.forms import declared_forms, misfit, undeclared_features
from shardcheck.runner.mappings import narrow_cases
from shardcheck.suite.options import Options


def declared(client: Client, options: Options) -> Greeting:
    """Its greeting, with the options in place of what they name. Raises `InputError`."""
    lists = {
        "reads": options.reads,
        "writes": options.writes,
        "models": options.model,
        "drops": options.drops,
    }
    given: dict[str, Any] = {key: tuple(value) for key, value in lists.items() if value}
    if options.refuses_interrupted:
        given["features"] = (*(client.greeting.features or [STANDARD]), "interrupted")
    greeting = replace(
        client.greeting, **given, output_dtype=options.output_dtype or client.greeting.output_dtype
    )
    if (given or options.engine) and OPERATION not in greeting.operations:
        raise InputError(
            f"{greeting.name} does not offer {OPERATION}, which --impl-reads, --impl-writes, "
            "--impl-engine and --impl-model are for. A converter's own command line goes after --impl=run:"
        )
    greeting = replace(greeting, head_multiple=options.head_multiple or greeting.head_multiple)
    refuse_unused(greeting)
    if OPERATION not in greeting.operations:
        return greeting
    greeting = with_engine(greeting, options.engine)
    if has_engine(greeting) and (greeting.output_dtype not in (None, "float32") or options.fuzz):
        raise InputError(
            "--impl-fuzz generates no cases for an engine"
            if options.fuzz
            else f"an engine needs float32: in {greeting.output_dtype}, rounding would hide a fault"
        )
    for key in ("reads", "writes"):
        if not getattr(greeting, key):
            how = f"--impl-{key}=FORM" + ("" if isinstance(client, Command) else f", or declare `{key}`")
            raise InputError(
                f"say which form {greeting.name} {key}: give {how}. The forms are {', '.join(form_names())}"
            )
    pairs = [*product(declared_forms(greeting.reads), declared_forms(greeting.writes))]
    if isinstance(client, Command):
        for source, target in pairs:
            template.check_placeholders(
                client.words, template.setting_values(source.settings, target.settings)
            )
    return greeting


def narrowed(corpus: Corpus, greeting: Greeting, options: Options) -> Corpus:
    """Of the built-in model cases, those that fit, and new ones where none does. Raises `InputError`."""
    if OPERATION not in greeting.operations:
        return corpus
    specs = specs_of(greeting)
    if has_engine(greeting):
        _check_interrupted((), options)
        return _for_engine(corpus, greeting, options, specs)
    frozen = [
        case
        for case in corpus.cases.values()
        if case.operation == OPERATION and not (case.needs_engine and case.id in corpus.builtin_ids)
    ]
    chosen = [
        case
        for case in frozen
        if (not specs or spec_of(case.request) in specs)
        # The user's own case that does not fit is skipped, with the reason.
        and not (
            case.id in corpus.builtin_ids
            and (misfit(case, greeting) or _needs_opting_in(case, greeting) or _is_unasked(case, greeting))
        )
    ]
    made = _made(chosen, greeting, specs) if corpus.builtin_ids or options.model else []
    if corpus.builtin_ids or options.model:
        made += _for_those_left_out([*chosen, *made], greeting, options)
        made += _interrupted([*chosen, *made], frozen, greeting)
    _check_interrupted([*chosen, *made], options)
    if options.mapping:
        made += narrow_cases([*chosen, *made], Path(options.mapping), greeting)
    others = _of_other_operations(corpus, greeting, options)
    cases = {case.id: case for case in sorted([*others, *made, *chosen], key=lambda case: case.id)}
    if not cases:
        raise InputError(f"no case is of the models {', '.join(greeting.models or ())}")
    twins = corpus.twins | {case.twin: cases[case.twin] for case in made if case.twin}
    return Corpus(cases, twins, corpus.builtin_ids | {case.id for case in made})


def _of_other_operations(corpus: Corpus, greeting: Greeting, options: Options) -> list[Case]:
    asks_for_models = options.reads or options.writes or options.model or options.engine
    only_models = asks_for_models or {*greeting.operations} <= {OPERATION, LOGITS_OPERATION}
    return [
        case
        for case in corpus.cases.values()
        if case.operation != OPERATION and not (only_models and case.id in corpus.builtin_ids)
    ]


def _for_engine(corpus: Corpus, greeting: Greeting, options: Options, specs: list[ModelSpec]) -> Corpus:
    from shardcheck.authoring.sweeps.probing import engine_cases

    def wants_settings(case_id: str) -> bool:
        starts = (re.split(r"[*?[]", pattern)[0] for pattern in options.select or ["*"])
        is_selected = any(case_id.startswith(start) or start.startswith(case_id) for start in starts)
        return (
            is_selected and options.grade in (None, SETTINGS) and SETTINGS in (greeting.grades or [SETTINGS])
        )

    builtin = [case for case in corpus.cases.values() if case.id in corpus.builtin_ids]
    sources = declared_forms(greeting.reads) or [Form.parse("hf")] if builtin or options.model else []
    ours = {case.id: case for form in sources for case in engine_cases(builtin, form, specs, wants_settings)}
    own = [case for case in corpus.cases.values() if case.id not in corpus.builtin_ids]
    cases = ours | {case.id: case for case in (*own, *_of_other_operations(corpus, greeting, options))}
    twins = corpus.twins | {case.twin: ours[case.twin] for case in ours.values() if case.twin}
    return Corpus(dict(sorted(cases.items())), twins, corpus.builtin_ids | {*ours})


def specs_of(greeting: Greeting) -> list[ModelSpec]:
    """What `--impl-model`, or else `models`, stands for."""
    reads, writes = declared_forms(greeting.reads), declared_forms(greeting.writes)
    quantised = any("quant" in form.extras for form in (*reads, *writes))
    models = greeting.models or [each.name for each in architectures() if greeting.head_multiple]
    return specs_for(models, [form.name for form in writes], quantised, greeting.head_multiple or 0)


def result_fields(case: Case) -> dict[str, str]:
    """What a report's result adds for a model case."""
    source, target = map(_in_full, forms_of(case.request))
    return {"model": case.request["model_name"], "source_form": source, "target_form": target}


def _needs_opting_in(case: Case, greeting: Greeting) -> bool:
    return any(feature in OPT_IN for feature in undeclared_features(case, greeting))


def _is_unasked(case: Case, greeting: Greeting) -> bool:
    """Whether it is of a model for training, and the converter has nothing to do with that."""
    name = case.request["model_name"]
    is_asked = name in (greeting.models or ()) or not declared_forms(greeting.reads)
    return not is_asked and is_out_of_place(name, *forms_of(case.request))


def _made(chosen: list[Case], greeting: Greeting, specs: list[ModelSpec]) -> list[Case]:
    reads, writes = declared_forms(greeting.reads), declared_forms(greeting.writes)
    if not (reads and writes):
        # For every form at once there are only the frozen cases. A model that has none is tried in hf.
        covered = {case.request["model_name"] for case in chosen}
        specs = [spec for spec in specs if spec.name not in covered]
        if chosen and not specs:
            return []
    # Slow to import, and most runs make no case.
    from shardcheck.authoring.sweeps.choosing import model_cases

    plain = [Form.parse("hf")]
    pairs = _paired(reads or plain, writes or plain)
    return [case for source, target in pairs for case in model_cases(chosen, source, target, specs)[1]]


def _for_those_left_out(cases: list[Case], greeting: Greeting, options: Options) -> Iterator[Case]:
    """A built-in model that was named gets cases, or else an `InputError` says why it cannot."""
    covered, plain = {case.request["model_name"] for case in cases}, [Form.parse("hf")]
    pairs = _paired(declared_forms(greeting.reads) or plain, declared_forms(greeting.writes) or plain)
    for name in dict.fromkeys(greeting.models or ()):
        if name not in builtin_models() or covered & {spec.name for spec in models_named(name)}:
            continue
        from shardcheck.authoring.sweeps.choosing import model_cases

        errors = []
        for source, target in pairs:
            try:
                yield from model_cases((), source, target, models_named(name))[1]
            except InputError as error:
                errors.append(error)
        # A class's models are for its own forms, and need not all fit those that the options give.
        if len(errors) == len(pairs) and (options.model or not (options.reads or options.writes)):
            raise errors[0]


def _interrupted(cases: list[Case], frozen: list[Case], greeting: Greeting) -> Iterator[Case]:
    has_forms = declared_forms(greeting.reads) and declared_forms(greeting.writes)
    if has_forms and "interrupted" in (greeting.features or ()):
        from shardcheck.authoring.sweeps.interrupting import interrupted_cases

        yield from interrupted_cases((case for case in cases if not misfit(case, greeting)), frozen)


def _check_interrupted(cases: Sequence[Case], options: Options) -> None:
    """Otherwise a run that passes would seem to have shown what it never tried."""
    if options.refuses_interrupted and not any("interrupted" in case.features for case in cases):
        raise InputError(
            "--impl-refuses-interrupted would add no case. There is none with an engine, "
            "for a plug-in's form as the source, or for a Hugging Face folder with files=1"
        )


def _paired(reads: Sequence[Form], writes: Sequence[Form]) -> list[tuple[Form, Form]]:
    """Each with each, except that a source keeps its extras where the target is declared with them too."""

    def has_match(source: Form, name: str) -> bool:
        return any(target.name == name and target.extras == source.extras for target in writes)

    return [
        (source, target)
        for source, target in product(reads, writes)
        if source.extras == target.extras or not has_match(source, target.name)
    ]


def _in_full(form: Form) -> str:
    """With every size, unless its sizes only say how it is split into files."""
    sizes = {key: value for key, value in form.settings.items() if isinstance(value, int)}
    return str(Form(form.name, {**sizes, **form.given}) if form.kind.sweeps_as_target else form)
