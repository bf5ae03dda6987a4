"""Drawing a recipe's tensors."""

from typing import Any

from shardcheck.strategies.choices import Choices
from shardcheck.tensors.dtypes import FLOAT4_PAIR, NUMPY

# The longest side for each number of dimensions. Tensors stay small, and sizes still pass 32.
_LONGEST = (0, 40, 17, 6, 4, 3)


def draw_tensors(choose: Choices) -> dict[str, dict[str, Any]]:
    tensors: dict[str, dict[str, Any]] = {}
    for name in "abc"[: choose.pick([1, 1, 2, 3])]:
        if tensors and choose.sometimes("ties", one_in=5):
            tensors[name] = {"shape": tensors["a"]["shape"], "tied_to": "a"}
            continue
        tensor = tensors[name] = {"shape": draw_shape(choose)}
        if choose.sometimes(one_in=3):
            # No file holds a scalar pair.
            others = (d for d in NUMPY if d != "float32" and (tensor["shape"] or d != FLOAT4_PAIR))
            tensor["dtype"] = choose.pick(["float32", *filter(choose.allows, others)])
        if choose.sometimes(one_in=5):
            tensor["values"] = "awkward"
        for feature, role in (("buffers", "persistent_buffer"), ("optimizer_state", "optimizer_state")):
            if choose.sometimes(feature, one_in=10):
                tensor["role"] = role
        if name != "a" and choose.sometimes("components", one_in=6):
            tensor |= {"component": f"adapter-{name}", "fqn": "a"}
    return tensors


def draw_shape(choose: Choices, least_rank: int = 0) -> list[int]:
    ranks = [1, 2, 2, 2] + [0] * choose.allows("scalar") + [3, 3, 4, 5] * choose.allows("high_rank")
    rank = choose.pick([rank for rank in ranks if rank >= least_rank])
    shape = choose.numbers(rank, 1, _LONGEST[rank])
    if shape and not least_rank and choose.sometimes("empty_tensor", one_in=20):
        shape[choose.number(0, rank - 1)] = 0
    return shape
