"""The target `any`: no mapping is known, so the judge keeps accounts of the elements."""

from collections.abc import Mapping

import numpy as np

from shardcheck.compare.naming import pattern
from shardcheck.corpus.case import Case
from shardcheck.judge.outcome import Outcome
from shardcheck.models.model import Model
from shardcheck.tensors.dtypes import FLOATS, Array

_BLIND_SPOT = "Under the target any, a permutation of the elements cannot be seen."


def judge_accounts(case: Case, model: Model, answer: Mapping[str, Array]) -> Outcome:
    # Integers in an answer are a converter's own records, such as a step count.
    floats = {name: t.astype(np.float64).ravel() for name, t in answer.items() if t.dtype.name in FLOATS}
    source = {
        name: t.astype(np.float64).ravel() for name, t in case.tensors.items() if t.dtype.name in FLOATS
    }
    lost = _absent(source, floats)
    needed = {None} if "mtp" in case.request.get("drops", ()) else {None, "mtp"}
    for group in {tensor.optional for tensor in model.tensors.values()} - needed:
        # The few values of a coarse tensor may turn up elsewhere by chance.
        members = {name: tensor for name, tensor in model.tensors.items() if tensor.optional == group}
        if all(tensor.coarse or lost.get(name) == source[name].size for name, tensor in members.items()):
            lost = {name: count for name, count in lost.items() if name not in members}
    foreign = _absent(floats, {**source, "": np.zeros(1)})
    if not lost and not foreign:
        return Outcome(
            "pass",
            f"Every element is accounted for. {_BLIND_SPOT}",
            judged=["that each element is kept"],
            not_judged=["where each element lies", "the settings and the tokenizer"],
        )
    lines = [
        f"{sum(counts.values())} elements of {what}: in {', '.join([*{pattern(n): n for n in counts}][:4])}"
        for counts, what in (
            (lost, "the source are nowhere in the answer"),
            (foreign, "the answer are neither from the source nor zero"),
        )
        if counts
    ]
    return Outcome("wrong", "\n".join([*lines, _BLIND_SPOT]), None if foreign else "dropped", actual=answer)


def _absent(tensors: Mapping[str, Array], others: Mapping[str, Array]) -> dict[str, int]:
    """How many elements of each tensor are in none of the others."""
    among = np.sort(np.concatenate([[np.inf], *others.values()]))
    counts = {
        name: int((among[np.searchsorted(among, values).clip(max=among.size - 1)] != values).sum())
        for name, values in tensors.items()
    }
    return {name: count for name, count in counts.items() if count}
