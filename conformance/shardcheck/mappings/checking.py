"""Holding a tiny model's answer to a mapping, bit for bit."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from shardcheck.mappings.applying import Mapped
from shardcheck.tensors import functions, views
from shardcheck.tensors.boxes import TensorInfo
from shardcheck.tensors.dtypes import Array, dtype_of
from shardcheck.tensors.evaluation import Evaluator
from shardcheck.tensors.views import View


@dataclass(frozen=True)
class Held:
    views: Mapping[str, View]
    different: list[str]
    # A tensor that the mapping adds is given by its pattern.
    missing: list[str]
    extra: list[str]
    derived: list[str]


def held_to(mapped: Mapped, sources: Mapping[str, Array], answer: Mapping[str, Array]) -> Held:
    found = {name: TensorInfo(array.shape, dtype_of(array)) for name, array in answer.items()}
    wanted, derived, absent = mapped.against(found)
    evaluate = Evaluator(sources)

    def agrees(view: View, name: str) -> bool:
        if found[name] != (view.shape, view.dtype):
            return False
        if not (error := slack_of(view)):
            return evaluate(view).tobytes() == answer[name].tobytes()
        return bool(np.allclose(answer[name].astype(np.float64), evaluate(view).astype(np.float64), error, 0))

    return Held(
        wanted,
        [name for name, view in wanted.items() if name in answer and not agrees(view, name)],
        [name for name in wanted if name not in answer] + absent,
        [name for name in answer if name not in wanted and name not in derived],
        derived,
    )


def slack_of(view: View) -> float:
    """The relative error that it may have, which is none unless libraries round its function differently."""
    if isinstance(view, views.Apply) and view.function in functions.INEXACT:
        return functions.slack(view.dtype)
    inner = max(map(slack_of, views.operands_of(view)), default=0)
    return inner and max(inner, functions.slack(view.dtype))
