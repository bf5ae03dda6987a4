"""Routers under which every expert is chosen by some token."""

import re
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch

from shardcheck.logits.probe import Probe
from shardcheck.logits.reference import Reference
from shardcheck.tensors.dtypes import Array
from shardcheck.tensors.views import Whole

_IS_ROUTER = re.compile(r"\.(gate|router|router\.(gate|layer|proj|classifier))$")


def balanced(reference: Reference, probe: Probe, values: Mapping[str, Array], ids: Array) -> Probe:
    """Tokens share a direction, and an expert whose row points away from it would be idle.

    So each row is rolled to where it is most nearly at right angles to that direction.
    """
    rolls: dict[str, list[int]] = {}

    def roll(name: str, module: Any, given: Any) -> None:
        rows = module.weight.detach().numpy()
        if given and name not in rolls and given[0].shape[-1] == rows.shape[1]:
            shared = given[0].flatten(0, -2).mean(0).numpy()
            leanings = rows @ np.stack([np.roll(shared, -step) for step in range(len(shared))], 1)
            rolls[name] = np.abs(leanings).argmin(1).tolist()
            rows[...] = [np.roll(row, step) for row, step in zip(rows, rolls[name], strict=True)]

    with ExitStack() as hooks, torch.no_grad():
        routers = 0
        for name, module in reference.module.named_modules():
            view = reference.in_memory.get(f"{name}.weight")
            if _IS_ROUTER.search(name) and isinstance(view, Whole) and len(view.shape) == 2:
                hooks.enter_context(module.register_forward_pre_hook(partial(roll, view.name)))
                routers += 1
        if routers:
            reference.load(probe.scaled(values))
            reference.forward(ids)
    return replace(probe, rolls=rolls)


def table_limits(values: Mapping[str, Array], settings: Mapping[str, Any]) -> dict[str, int]:
    """For a table of integers that gives each token its experts, as in DeepSeek-V4."""
    count = settings.get("n_routed_experts")
    tables = (name for name, array in values.items() if array.dtype.kind == "i" and array.ndim == 2)
    return dict.fromkeys(tables, count) if type(count) is int else {}
