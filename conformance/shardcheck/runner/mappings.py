"""Learning a converter's mappings, by putting probe models to it."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from shardcheck.authoring.sweeps.probing import engine_cases
from shardcheck.contract.errors import InputError, Refusal
from shardcheck.contract.progress import counted
from shardcheck.contract.protocol import Greeting, Reply
from shardcheck.corpus.case import Case
from shardcheck.corpus.staging import Stage
from shardcheck.forms.conversion import OPERATION, conversion_of, forms_of, spec_of
from shardcheck.judge.models.answers import read_answer
from shardcheck.judge.models.mapped import sources_of, tensors_of
from shardcheck.judge.outcome import FAILURES, NoAnswer, Outcome, WrongAnswer
from shardcheck.layouts.grouping import grouped
from shardcheck.mappings.applying import apply
from shardcheck.mappings.files import file_for, load_mapping
from shardcheck.mappings.learning.fitting import Unfit
from shardcheck.mappings.learning.learner import Answer, learn
from shardcheck.models.catalogue import ModelSpec
from shardcheck.runner.clients import InProcess
from shardcheck.runner.cuts import least_cut
from shardcheck.runner.running import Runner


class Lesson(NamedTuple):
    model_type: str
    # The mapping, or else why there is none.
    text: str | None
    reason: str = ""

    def file_in(self, folder: Path) -> Path:
        return file_for(folder, self.model_type)


def narrow_cases(cases: Iterable[Case], folder: Path, greeting: Greeting) -> Iterator[Case]:
    """A bfloat16 model for each pinned architecture, as float32 ones do not show what is cast."""
    for first, *_ in _by_architecture(case for case in cases if not case.needs_engine):
        spec = spec_of(first.request)
        config = {**spec.config, "dtype": "bfloat16", "torch_dtype": "bfloat16"}
        # Its other cases say why a mapping does not fit.
        with suppress(Refusal, InputError):
            narrow = replace(spec, name=f"{spec.name}-bfloat16", config=config)
            apply(load_mapping(folder, config["model_type"]), config, narrow.describe().on_disk)
            yield least_cut(narrow, first, greeting)


def _by_architecture(cases: Iterable[Case]) -> list[list[Case]]:
    """The valid cases for the target `any`."""
    models = (case for case in cases if case.operation == OPERATION and not case.twin)
    valid = (case for case in models if forms_of(case.request)[1].name == "any")
    return grouped(valid, lambda case: spec_of(case.request).config["model_type"])


def lessons(runner: Runner, cases: Sequence[Case], verdicts: Mapping[str, str]) -> Iterator[Lesson]:
    """One for each architecture that the converter takes. It is learnt only if no valid case of it failed.

    Those with the fewest tensors come first, as they are the quickest to learn and to read.
    """
    taken = _by_architecture(c for c in cases if verdicts.get(c.id, "unsupported") != "unsupported")
    taken.sort(key=lambda some: len(spec_of(some[0].request).describe().tensors))
    for alike in counted(taken, "Learning mappings"):
        specs = [*{case.request["model_name"]: spec_of(case.request) for case in alike}.values()]
        model_type, has_engine = specs[0].config["model_type"], alike[0].needs_engine
        bad = (*FAILURES, "unproven") if has_engine else FAILURES
        if failed := [case.id for case in alike if verdicts[case.id] in bad]:
            yield Lesson(model_type, None, f"the verdict on {failed[0]} is {verdicts[failed[0]]}")
            continue
        try:
            is_right = partial(_is_right, runner, alike[0]) if has_engine else None
            yield Lesson(model_type, learn(specs, _Prober(runner, alike[0]).answer, is_right))
        except Unfit as unfit:
            yield Lesson(model_type, None, str(unfit))


def _is_right(runner: Runner, like: Case, spec: ModelSpec) -> bool:
    # Its logits come from transformers, so without that there is no case.
    with suppress(InputError):
        case, *_ = engine_cases((), forms_of(like.request)[0], [spec], wants_settings=lambda _: False)
        return runner.run(case).verdict == "pass"
    return False


class _Prober(Runner):
    """It keeps each answer, and leaves the judging to the learner."""

    def __init__(self, runner: Runner, like: Case) -> None:
        super().__init__(runner.client, {})
        self.scratch = runner.scratch
        self._like = like
        self._kept: Answer | None = None

    def answer(self, spec: ModelSpec) -> Answer:
        """Raises `Refusal`."""
        self._kept = None
        try:
            case = least_cut(spec, self._like, self.client.greeting)
        except InputError as error:
            raise Refusal(f"no probe model can be made: {error}") from error
        try:
            outcome = self._answer(case)
        except Exception as error:
            # A function in this process declines a probe by raising.
            if not isinstance(self.client, InProcess):
                raise
            raise Refusal(f"a probe model raised {type(error).__name__}: {error}") from error
        if self._kept is None:
            raise Refusal(
                f"a probe model got the verdict {outcome.verdict}: {outcome.message.strip()[-300:]}"
            )
        return self._kept

    def _judge(self, case: Case, reply: Reply, stage: Stage) -> Outcome:
        facts = reply.facts or {}
        if reply.status != "ok" or facts.get("changed"):
            return super()._judge(case, reply, stage)
        target = conversion_of(case.request).target
        try:
            if tensors := tensors_of(read_answer(target, stage.output, facts)):
                self._kept = Answer(target.model, sources_of(case, target.model), tensors)
        except (NoAnswer, WrongAnswer) as error:
            return Outcome("wrong", str(error))
        return Outcome("unproven", "it wrote no safetensors, torch, NumPy or GGUF file")
