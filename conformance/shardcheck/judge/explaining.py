"""This says in one screen how an answer's tensors are wrong."""

from collections.abc import Mapping, Sequence

import numpy as np

from shardcheck.compare.causes import CAUSES
from shardcheck.compare.numbers import bits
from shardcheck.corpus.case import Case
from shardcheck.judge.diagnosis import diagnose, picture
from shardcheck.judge.diagnosis.scene import Piece, Scene
from shardcheck.judge.outcome import Outcome
from shardcheck.tensors.dtypes import Array, dtype_of

_POSITIONS_KEPT = 4096
_OTHERS_NAMED = 3


def explain(case: Case, actual: Mapping[str, Array], wrong: Sequence[str]) -> Outcome:
    """`wrong` names the tensors that are missing, extra or different."""
    scene = Scene(case, actual)
    present = {name: Piece(scene, name) for name in wrong if name in case.tensors and name in actual}
    # Another dtype is the mildest of faults, so any other comes first.
    wrong = sorted(wrong, key=lambda name: name in present and present[name].is_only_cast)
    diagnosis = diagnose(scene, {name: present[name] for name in wrong if name in present}, wrong)
    shown = diagnosis[0] if diagnosis else wrong[0]
    lines = [headline(shown, case.tensors.get(shown), actual.get(shown))]
    if shown in present and present[shown].is_comparable:
        lines += [_first_values(present[shown]), *picture.draw(present[shown])]
    if diagnosis:
        lines += [diagnosis[1].said_of("it"), f"likely cause: {CAUSES[diagnosis[1].cause]}"]
    others = [name for name in wrong if name != shown]
    lines += [f"also {headline(n, case.tensors.get(n), actual.get(n))}" for n in others[:_OTHERS_NAMED]]
    if len(others) > _OTHERS_NAMED:
        lines.append(f"and {len(others) - _OTHERS_NAMED} more wrong tensors")
    positions = {
        name: np.flatnonzero(evidence.wrong)[:_POSITIONS_KEPT].tolist()
        for name, evidence in present.items()
        if evidence.is_comparable
    }
    return Outcome("wrong", "\n".join(lines), diagnosis[1].cause if diagnosis else None, positions, actual)


def headline(name: str, expected: Array | None, actual: Array | None) -> str:
    if expected is None:
        return f"{name}: was not asked for"
    if actual is None:
        return f"{name} {_kind(expected)}: is missing"
    if _kind(expected) != _kind(actual):
        return f"{name}: expected {_kind(expected)}, got {_kind(actual)}"
    mask = np.asarray(bits(expected) != bits(actual))
    first = np.argwhere(mask)[0].tolist()
    return f"{name} {_kind(expected)}: {mask.sum()} of {mask.size} elements differ, first at {first}"


def _first_values(evidence: Piece) -> str:
    values = [tensor[evidence.wrong][:1] for tensor in (evidence.expected, evidence.actual)]
    shown = [str(value[0]) for value in values]
    if shown[0] == shown[1]:
        shown = [f"{text} (0x{bits(value)[0]:x})" for text, value in zip(shown, values, strict=True)]
    return f"expected {shown[0]}, got {shown[1]}"


def _kind(tensor: Array) -> str:
    return f"{dtype_of(tensor)} {list(tensor.shape)}"
