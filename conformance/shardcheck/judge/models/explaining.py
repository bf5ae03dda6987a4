"""Saying how a converted model is wrong. Forty tensors that are wrong in one way are one finding."""

import warnings
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from shardcheck.corpus.case import Case
from shardcheck.forms.conversion import Conversion
from shardcheck.judge.diagnosis.causes import CAUSES
from shardcheck.judge.diagnosis.evidence import Finding
from shardcheck.judge.explaining import headline
from shardcheck.judge.models import adapters, optimizer, places, quantised, values
from shardcheck.judge.models.comparing import Fault
from shardcheck.judge.models.naming import listed, model_place, pattern, place, short, where
from shardcheck.judge.models.scales import left_behind
from shardcheck.judge.models.shapes import wrong_shape
from shardcheck.judge.models.study import Setting, Study
from shardcheck.judge.outcome import Outcome
from shardcheck.tensors.dtypes import Array
from shardcheck.tensors.views import View

# The first that holds wins.
RULES = (
    optimizer.step,
    values.padding,
    values.stale,
    values.unwritten,
    adapters.merged,
    values.rounded,
    optimizer.state,
    places.transposed,
    quantised.dequantised,
    places.misplaced,
    values.arithmetic,
)
_STUDIED = 3
_FINDINGS_SHOWN = 6
_UNEXPLAINED = Finding("", "differs")


class Account(NamedTuple):
    finding: Finding
    faults: list[Fault]


def explain(
    case: Case, conversion: Conversion, faults: Sequence[Fault], actual: Mapping[str, Array]
) -> Outcome:
    accounts: dict[tuple[str, str], Account] = {}
    setting = Setting(case, conversion)
    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        for finding, some in _findings(setting, faults, actual):
            accounts.setdefault(finding[:2], Account(finding, [])).faults.extend(some)
    names = {*actual, *(fault.name for fault in faults)}
    # A tensor under a wrong name is two faults, one missing and one extra, and counts once.
    wrong = {fault.name for account in accounts.values() for fault in account.faults}
    total = len(names - {fault.name for fault in faults} | wrong)
    lines = [_line(account, names, total, setting.target_views) for account in accounts.values()]
    if len(lines) > _FINDINGS_SHOWN:
        lines[_FINDINGS_SHOWN:] = [f"and {len(lines) - _FINDINGS_SHOWN} more findings"]
    first = next(iter(accounts.values())).faults[0]
    count = f"{len(wrong)} of {total} tensors {'is' if len(wrong) == 1 else 'are'} wrong"
    lines.append(f"{count}; the first is {headline(first.name, first.expected, first.actual)}")
    causes = _causes([finding.cause for finding, _ in accounts.values()])
    lines += [f"likely cause: {CAUSES[cause]}" for cause in causes]
    cause = causes[0] if len(causes) == 1 else None
    return Outcome("wrong", "\n".join(lines), cause, actual=actual, wrong_tensors=[f.name for f in faults])


def explain_changed_source(names: Sequence[str]) -> Outcome:
    what = listed(dict.fromkeys(map(short, names)))
    lines = [
        f"changed the source in memory: {what} from state_dict()",
        f"likely cause: {CAUSES['source_changed']}",
    ]
    return Outcome("wrong", "\n".join(lines), "source_changed")


def _causes(found: Sequence[str]) -> list[str]:
    """A wrong number leaves the right one's tensor missing, and a wrong name leaves one extra."""
    consequences = ("dropped", "unasked") if {"layer_order", "expert_order"} & {*found} else ()
    return [cause for cause in dict.fromkeys(found) if cause and cause not in consequences]


def _findings(setting: Setting, faults: Sequence[Fault], given: Collection[str]) -> Iterator[Account]:
    behind = [*left_behind(setting, faults)]
    if len(behind) == len(faults):
        yield from (Account(finding, [fault]) for finding, fault in behind)
        return
    if prefix := _extra_prefix(setting, given):
        finding = Finding("misnamed", f"has the extra prefix {prefix}")
        yield Account(finding, [fault for fault in faults if fault.actual is not None])
        return
    # An optional tensor is no fault where it is absent, but it may be there under a wrong name.
    absent = [Fault(name, None, t, None) for name, t in setting.case.tensors.items() if name not in given]
    missing = {_content(f.expected): f for f in (*absent, *faults) if f.actual is None}
    alike: dict[tuple[str, bool], list[Fault]] = defaultdict(list)
    renamed = set()
    for fault in faults:
        if fault.expected is None and (meant := missing.get(_content(fault.actual))):
            renamed |= {fault.name, meant.name}
            yield Account(_misnamed(meant.name, fault.name), [meant])
    for fault in faults:
        if fault.name not in renamed:
            alike[pattern(fault.name), fault.actual is None].append(fault)
    for some in alike.values():
        # A few stand for all that are like them, if those few agree.
        found = [_finding(setting, fault) for fault in some[:: -(-len(some) // _STUDIED)]]
        if len({finding[:2] for finding in found}) == 1:
            yield Account(found[0], some)
        else:
            yield from (Account(_finding(setting, fault), [fault]) for fault in some)


def _extra_prefix(setting: Setting, given: Collection[str]) -> str | None:
    """One without which every name would be the target's, where none is as it stands."""
    holding = setting.conversion.target.holding
    known, first = {*(holding.whole or ()), *(holding.also or ())}, next(iter(given), "")
    if len(given) < 2 or not known.isdisjoint(given):
        return None
    prefixes = (first[: at + 1] for at, letter in enumerate(first) if letter == ".")
    return next((each for each in prefixes if all(n.removeprefix(each) in known for n in given)), None)


def _content(array: Array | None) -> object:
    return None if array is None else (array.shape, array.tobytes())


def _misnamed(meant: str, given: str) -> Finding:
    belongs, held = place(meant), place(given)
    example = f"{given} for {meant}"
    if pattern(meant) == pattern(given) and belongs.layer != held.layer:
        return Finding("layer_order", "is under another layer's number", example)
    if pattern(meant) == pattern(given) and belongs.expert != held.expert:
        return Finding("expert_order", "is under another expert's number", example)
    if pattern(meant) == pattern(given) and belongs.rank != held.rank:
        return Finding("shard_order", "is on another rank", example)
    return Finding("misnamed", "is under another name", example)


def _finding(setting: Setting, fault: Fault) -> Finding:
    if fault.actual is None:
        return Finding("dropped", "is missing")
    if fault.view is None or fault.expected is None:
        return Finding("unasked", "was not asked for")
    study = Study(setting, fault.name, fault.view, fault.expected, fault.actual)
    if fault.expected.shape != fault.actual.shape:
        return wrong_shape(study) or Finding("", "has the wrong shape")
    if fault.expected.dtype != fault.actual.dtype:
        return (
            values.rounded(study)
            or quantised.dequantised(study)
            or Finding("", f"is {fault.actual.dtype}, not {fault.expected.dtype}")
        )
    return next(filter(None, (rule(study) for rule in RULES)), _UNEXPLAINED)


def _line(account: Account, names: set[str], total: int, views: Mapping[str, View]) -> str:
    finding, wrong = account.finding, [fault.name for fault in account.faults]
    patterns, kinds = {*map(pattern, wrong)}, dict.fromkeys(map(short, wrong))
    if len(wrong) == 1:
        subject = wrong[0]
    elif len(wrong) == total:
        subject = "every tensor"
    else:
        alike = {
            name: model_place(name, views.get(name)) for name in names | {*wrong} if pattern(name) in patterns
        }
        what = f"each of {listed(kinds, 8)}" if len(kinds) > 1 else listed(kinds)
        subject = ", ".join(filter(None, [where([alike[name] for name in wrong], alike.values()), what]))
    return f"{subject} {finding.detail}" + f" ({finding.example})" * bool(finding.example)
