"""This says how a converted model is wrong. Forty tensors that are wrong in one way are one finding."""

from collections.abc import Collection, Iterator, Mapping, Sequence

from shardcheck.compare import engine
from shardcheck.compare.causes import CAUSES, Finding
from shardcheck.compare.name_patterns import exactly
from shardcheck.compare.naming import common_prefix
from shardcheck.compare.tensor import InMemory
from shardcheck.compare.wording import finding_of
from shardcheck.corpus.case import Case
from shardcheck.forms.conversion import Conversion
from shardcheck.judge.explaining import headline
from shardcheck.judge.models.comparing import Fault
from shardcheck.judge.models.evidence import ModelScene, ModelTensor
from shardcheck.judge.models.lost_scales import left_behind
from shardcheck.judge.models.rules import FIRST, LAST
from shardcheck.judge.outcome import Outcome
from shardcheck.layouts.grouping import grouped
from shardcheck.tensors.dtypes import Array
from shardcheck.tensors.views import first_name, names_in

_FINDINGS_SHOWN = 6


def explain(
    case: Case, conversion: Conversion, faults: Sequence[Fault], actual: Mapping[str, Array]
) -> Outcome:
    found = [*_findings(ModelScene(case, conversion), faults, actual)]
    # A tensor under a wrong name is two faults, one missing and one extra, and counts once.
    total = len({*actual} - {fault.name for fault in faults}) + len(found)
    alike = sorted(grouped(found, lambda each: each[0][:2]), key=lambda some: some[0][0].is_only_a_cast)
    lines = [
        some[0][0].said_of(_subject([f.name for _, f in some], total)) for some in alike[:_FINDINGS_SHOWN]
    ]
    if len(alike) > _FINDINGS_SHOWN:
        lines.append(f"and {len(alike) - _FINDINGS_SHOWN} more findings")
    first = alike[0][0][1]
    count = f"{len(found)} of {total} tensors {'is' if len(found) == 1 else 'are'} wrong"
    lines.append(f"{count}; the first is {headline(first.name, first.expected, first.actual)}")
    causes = _causes([some[0][0].cause for some in alike])
    lines += [f"likely cause: {CAUSES[cause]}" for cause in causes]
    # A cast is not the cause of an answer that is also wrong in another way.
    worse = [some[0][0].cause for some in alike if not some[0][0].is_only_a_cast]
    causes = _causes(worse) if worse else causes
    cause = causes[0] if len(causes) == 1 else None
    return Outcome("wrong", "\n".join(lines), cause, actual=actual, wrong_tensors=[f.name for f in faults])


def explain_changed_source(names: Sequence[str]) -> Outcome:
    lines = [
        f"changed the source in memory: {exactly(names)} from state_dict()",
        f"likely cause: {CAUSES['source_changed']}",
    ]
    return Outcome("wrong", "\n".join(lines), "source_changed")


def _subject(names: Sequence[str], total: int) -> str:
    return (
        names[0]
        if len(names) == 1
        else "every tensor"
        if len(names) == total
        else f"each of {exactly(names)}"
    )


def _causes(found: Sequence[str]) -> list[str]:
    """A wrong number leaves the right one's tensor missing, and a wrong name leaves one extra."""
    consequences = ("dropped", "unasked") if {"layer_order", "expert_order"} & {*found} else ()
    return [cause for cause in dict.fromkeys(found) if cause and cause not in consequences]


def _findings(
    scene: ModelScene, faults: Sequence[Fault], given: Mapping[str, Array]
) -> Iterator[tuple[Finding, Fault]]:
    if len(behind := [*left_behind(scene, faults)]) == len(faults):
        yield from behind
        return
    if prefix := _prefix_of_all(scene, given):
        yield from ((prefix, fault) for fault in faults if fault.actual is not None)
        return
    # An optional tensor is no fault where it is absent, but it may be there under a wrong name.
    absent = {n: Fault(n, None, t, None) for n, t in scene.case.tensors.items() if n not in given}
    by_name = absent | {fault.name: fault for fault in faults}
    right = {name: tensor for name, tensor in given.items() if name not in by_name}
    right |= {name: fault.expected for name, fault in by_name.items() if fault.expected is not None}
    tensors = {
        f.name: ModelTensor(scene, f.name, f.view, f.expected, f.actual)
        for f in faults
        if f.view is not None and f.expected is not None and f.actual is not None
    }
    a, b = ({name: InMemory(tensor) for name, tensor in side.items()} for side in (right, given))
    missing, extra = ([name for name in by_name if name not in side] for side in (b, a))
    findings = engine.explain(a, b, missing, extra, tensors, FIRST, LAST)
    meant = {name: hint["a"] for name in extra if name in findings and (hint := findings[name].hint)}
    meant = {name: old for name, old in meant.items() if old not in given}
    renamed = {*meant.values()}
    for fault in faults:
        if fault.name in meant:
            yield findings[fault.name], by_name[meant[fault.name]]
        elif fault.name in tensors:
            yield _in_the_models_terms(tensors[fault.name], findings.get(fault.name)), fault
        elif fault.actual is not None:
            yield Finding("unasked", "was not asked for"), fault
        elif fault.name not in renamed:
            yield Finding("dropped", "is missing"), fault


def _in_the_models_terms(tensor: ModelTensor, finding: Finding | None) -> Finding:
    if not finding:
        dtype = f", and is {tensor.b.dtype}, not {tensor.a.dtype}" * (tensor.a.dtype != tensor.b.dtype)
        return Finding("", ("differs" if tensor.a.shape == tensor.b.shape else "has the wrong shape") + dtype)
    # A rank has its own numbers for layers and experts.
    if finding.hint and (other := tensor.scene.target_views.get(finding.hint["a"])):
        names = {"a": first_name(other), "b": first_name(tensor.view)}
        if names["a"] != names["b"] and finding.hint["kinds"][0] in ("swap", "copy"):
            return finding_of(finding.hint | names, tensor.a.info, tensor.b.info)
    tensors = tensor.scene.conversion.target.model.tensors
    is_kept = all(name in tensors and tensors[name].keeps_dtype for name in names_in(tensor.view))
    if finding.cause == "dtype_changed" and (is_kept or tensor.expected.dtype.kind in "iu"):
        return finding._replace(detail=f"{finding.detail}, though the model keeps it in {tensor.a.dtype}")
    return finding


def _prefix_of_all(scene: ModelScene, given: Collection[str]) -> Finding | None:
    """One with which, or without which, every name would be one that the target allows."""
    holding = scene.conversion.target.holding
    known = {*(holding.whole or ()), *(holding.also or ()), *scene.target_views}
    prefix = common_prefix(known, given) if known.isdisjoint(given) else None
    if not prefix or len(prefix.partners) < len(given) or not prefix.is_added:
        return None
    return Finding("misnamed", f"has the extra prefix {prefix.text}")
