"""Naming the likely cause of a wrong answer. It never changes a verdict.

Each rule holds only if it accounts for the wrong elements, and says nothing otherwise.
"""

import warnings
from collections.abc import Callable, Sequence

import numpy as np

from shardcheck.judge.diagnosis import arithmetic, casts, fillers, movement, offsets
from shardcheck.judge.diagnosis.evidence import Evidence, Finding
from shardcheck.judge.diagnosis.forms import wrong_form

Rule = Callable[[Evidence], Finding | None]

# The first that holds wins, so the more particular come first: padding, an operation's own, and the rest.
_PADDING_RULES: tuple[Rule, ...] = (fillers.dirty_padding, fillers.leaked_padding)
OWN_RULES: dict[str, tuple[Rule, ...]] = {
    "load_adapter": (arithmetic.adapter_scale,),
    "merge_adapter": (arithmetic.faulty_merge,),
    "blocks": (fillers.unmasked_tail,),
}
_RULES: tuple[Rule, ...] = (
    casts.faulty_cast,
    movement.rearranged,
    arithmetic.special_values,
    casts.confused_kinds,
    arithmetic.detour,
    arithmetic.scaled,
    offsets.lost_offset,
    fillers.unwritten,
    movement.foreign,
    movement.shifted,
)
# One small tensor can look like these by chance, so every wrong tensor must.
_EASILY_CHANCE = {"shifted", "special_values"}
_TENSORS_STUDIED = 12


def diagnose(evidence: Sequence[Evidence]) -> tuple[Evidence, Finding] | None:
    """A cause and the tensor that shows it, unless the wrong tensors point different ways."""
    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        findings = [(each, finding) for each in evidence[:_TENSORS_STUDIED] if (finding := _study(each))]
    causes = {finding.cause for _, finding in findings}
    is_unanimous = len(findings) == len(evidence[:_TENSORS_STUDIED])
    return findings[0] if len(causes) == 1 and (is_unanimous or not causes & _EASILY_CHANCE) else None


def _study(evidence: Evidence) -> Finding | None:
    if not evidence.is_comparable:
        return wrong_form(evidence)
    rules = (*_PADDING_RULES, *OWN_RULES.get(evidence.scene.case.operation, ()), *_RULES)
    return next(filter(None, (rule(evidence) for rule in rules)), None)
