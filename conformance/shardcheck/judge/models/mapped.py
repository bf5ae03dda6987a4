"""The target `any`. An answer passes only by a pinned mapping, and without one it can only be shown wrong."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from shardcheck.contract.errors import InputError, Refusal
from shardcheck.corpus.case import Case
from shardcheck.fixtures.saving import Found
from shardcheck.forms.conversion import Conversion
from shardcheck.forms.description import Holding
from shardcheck.judge.models import mtp
from shardcheck.judge.models.comparing import Fault
from shardcheck.judge.models.explaining import explain
from shardcheck.judge.outcome import Outcome
from shardcheck.layouts.grouping import grouped
from shardcheck.mappings.applying import Mapped, apply
from shardcheck.mappings.checking import held_to
from shardcheck.mappings.files import Unlearnt, load_mapping
from shardcheck.mappings.learning.accounts import Accounts
from shardcheck.mappings.learning.origins import Origins
from shardcheck.mappings.names import some_of
from shardcheck.mappings.weight_files import RANKED, as_one_table
from shardcheck.models.model import Model
from shardcheck.tensors.dtypes import FLOATS, Array
from shardcheck.tensors.evaluation import Evaluator

NO_MAPPING = "nothing is lost or invented, but no mapping or engine says that it is right"
_FAULTS_SHOWN = 4


def judge_any(case: Case, conversion: Conversion, found: Found) -> Outcome:
    """Raises `InputError` if the pinned mapping is at fault."""
    model, answer, reason = conversion.target.model, tensors_of(found), NO_MAPPING
    if case.mapping:
        try:
            mapped = apply(
                load_mapping(case.mapping, model.config["model_type"]), model.config, model.on_disk
            )
            return _pinned(case, conversion, mapped, answer)
        except Unlearnt as unlearnt:
            reason = str(unlearnt)
        except Refusal as refusal:
            raise InputError(f"{refusal}; the model is {case.request['model_name']}") from refusal
    return _unpinned(case, model, found, reason)


def tensors_of(found: Found) -> Mapping[str, Array]:
    """Ranks that gave their tensors in memory are named as those that wrote files are."""
    if found.ranks is None:
        return found.tensors
    ranked = [(match, array) for name, array in found.tensors.items() if (match := RANKED.fullmatch(name))]
    ranks = grouped(sorted(ranked, key=lambda each: int(each[0][1])), lambda each: each[0][1])
    return as_one_table({match[2]: array for match, array in held} for held in ranks)


def sources_of(case: Case, model: Model) -> dict[str, Array]:
    return {name: case.origins["wanted"][name] for name in model.tensors}


def _unpinned(case: Case, model: Model, found: Found, reason: str) -> Outcome:
    if not (answer := tensors_of(found)):
        return Outcome(
            "unproven", "it wrote no safetensors, torch, NumPy or GGUF file; --impl-engine can judge it"
        )
    origins = Origins(sources_of(case, model), answer)
    accounts = Accounts(origins, model)
    faults = accounts.faults()
    if faults and any(_is_quantised(answer[name]) for name in answer if (origins.numbers[name] < 0).any()):
        return Outcome(
            "unproven", "the answer is quantised, so its elements cannot be traced; have it write floats"
        )
    remarks = _remarks(accounts.left_out, accounts.added, "added")
    lacks_mtp = any(model.tensors[name].optional == "mtp" for name in accounts.left_out)
    if not faults and lacks_mtp and (objection := mtp.objection(case, found)):
        return Outcome("wrong", objection, "dropped")
    if not faults:
        return Outcome("unproven", "\n".join([reason, *remarks]), actual=answer)
    lines = [f"{fault.text}: {some_of(fault.tensors)}" for fault in faults[:_FAULTS_SHOWN]]
    wrong = [name for fault in faults for name in fault.tensors]
    return Outcome("wrong", "\n".join(lines + remarks), faults[0].cause, actual=answer, wrong_tensors=wrong)


def _is_quantised(array: Array) -> bool:
    is_coded = array.dtype.name not in (*FLOATS, "bool", "int64") or (
        array.itemsize == 1 and array.dtype != bool
    )
    return is_coded and array.ndim > 1


def _pinned(case: Case, conversion: Conversion, mapped: Mapped, answer: Mapping[str, Array]) -> Outcome:
    if not answer:
        return Outcome("wrong", "it wrote no safetensors, torch, NumPy or GGUF file to hold to the mapping")
    sources = sources_of(case, conversion.target.model)
    held = held_to(mapped, sources, answer)
    if absent := [pattern for pattern in held.missing if pattern not in held.views]:
        return Outcome("wrong", f"{absent[0]}, which the mapping adds, is missing", "dropped", actual=answer)
    if wrong := {*held.different, *held.missing, *held.extra}:
        expected = Evaluator(sources).all(held.views)
        faults = [
            Fault(name, held.views.get(name), expected.get(name), answer.get(name))
            for name in {**held.views, **answer}
            if name in wrong
        ]
        target = replace(conversion.target, holding=Holding([held.views], held.views))
        return explain(replace(case, tensors=expected), replace(conversion, target=target), faults, answer)
    if wild := [name for name in held.derived if np.isnan(answer[name].astype(np.complex128)).any()]:
        return Outcome("wrong", f"{wild[0]}, which the mapping adds, holds NaN", actual=answer)
    remarks = _remarks(mapped.left_out, held.derived, "derived")
    return Outcome("pass", "\n".join(remarks), judged=["the weights"], not_judged=["the settings", *remarks])


def _remarks(left_out: Sequence[str], added: Sequence[str], word: str) -> list[str]:
    return [f"{what}: {some_of(names)}" for what, names in (("left out", left_out), (word, added)) if names]
