"""Saying how an answer's tensors are wrong."""

from collections.abc import Mapping, Sequence

import numpy as np

from shardcheck.contract.dtypes import Array
from shardcheck.corpus.case import Case
from shardcheck.judge.outcome import Outcome

_POSITIONS_KEPT = 4096


def explain(case: Case, actual: Mapping[str, Array], wrong: Sequence[str]) -> Outcome:
    """`wrong` names the tensors that are missing, extra or different."""
    lines = [_difference(name, case.tensors.get(name), actual.get(name)) for name in wrong[:3]]
    if len(wrong) > 3:
        lines.append(f"and {len(wrong) - 3} more wrong tensors")
    positions = {
        name: np.flatnonzero(differing(case.tensors[name], actual[name]))[:_POSITIONS_KEPT].tolist()
        for name in wrong
        if name in case.tensors and name in actual and _kind(case.tensors[name]) == _kind(actual[name])
    }
    return Outcome("wrong", "\n".join(lines), wrong_elements=positions, actual=actual)


def differing(expected: Array, actual: Array) -> Array:
    """Bit for bit, so a NaN equals itself and 0.0 differs from -0.0."""
    bits = f"uint{8 * expected.itemsize}"
    return np.asarray(expected.view(bits) != actual.view(bits))


def _difference(name: str, expected: Array | None, actual: Array | None) -> str:
    if expected is None:
        return f"{name}: was not asked for"
    if actual is None:
        return f"{name} {_kind(expected)}: is missing"
    if _kind(expected) != _kind(actual):
        return f"{name}: expected {_kind(expected)}, got {_kind(actual)}"
    mask = differing(expected, actual)
    first = tuple(np.argwhere(mask)[0].tolist())
    values = [tensor[(*first, ...)] for tensor in (expected, actual)]
    shown = [str(value[()]) for value in values]
    if shown[0] == shown[1]:
        shown = [
            f"{text} (0x{value.tobytes()[::-1].hex()})" for text, value in zip(shown, values, strict=True)
        ]
    count = f"{mask.sum()} of {mask.size} elements differ"
    return f"{name} {_kind(expected)}: {count}, first at {list(first)}\nexpected {shown[0]}, got {shown[1]}"


def _kind(tensor: Array) -> str:
    return f"{tensor.dtype.name} {list(tensor.shape)}"
