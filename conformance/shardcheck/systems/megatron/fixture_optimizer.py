"""What the common state has of Megatron's distributed optimizer: its groups, each with the step."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from shardcheck.contract.errors import BadOutput
from shardcheck.fixtures import pickled
from shardcheck.forms.optimizer import STEP, hyperparameters
from shardcheck.systems.dcp.fixture import entry_of
from shardcheck.systems.megatron import COMMON_STATE
from shardcheck.tensors.dtypes import Array


def common_entries(step: Array, has_expert_ranks: bool) -> dict[str, Any]:
    """Under expert parallelism there are two optimizers, and the second has the experts."""
    dense, experts = (_optimizer(float(step), is_expert) for is_expert in (False, True))
    return {
        "optimizer": {0: dense, 1: experts} if has_expert_ranks else dense,
        "content_metadata": {
            "distrib_optim_sharding_type": "fully_reshardable",
            "chained_optim_avoid_prefix": True,
        },
    }


def step_in(folder: Path) -> dict[str, Array]:
    """Empty if no group has one."""
    file = folder / "common.pt"
    with pickled.expecting(file if file.exists() else folder, "Megatron's common state"):
        common = pickled.load(file) if file.exists() else entry_of(folder, COMMON_STATE)[0]
        chain: Mapping[Any, Any] = common.get("optimizer", {})
        optimizers = [chain] if "optimizer" in chain else chain.values()
        groups = (group for one in optimizers for group in one["optimizer"]["param_groups"])
        steps = {float(group["step"]) for group in groups if "step" in group}
    if len(steps) > 1:
        raise BadOutput(f"{folder}: the optimizer's groups are at different steps: {sorted(steps)}")
    return {STEP.name: np.array(steps.pop(), np.float32)} if steps else {}


def _optimizer(step: float, is_expert: bool) -> dict[str, Any]:
    own = {"lr_mult": 1.0, "is_expert_parallel": is_expert, "is_decoupled_lr": False, "default_config": True}
    own |= {"max_lr": 0.001, "min_lr": 0.0, "step": step}
    groups = [{**hyperparameters(number), **own, "wd_mult": 1.0 - number} for number in range(2)]
    return {"optimizer": {"param_groups": groups}, "param_state_sharding_type": "fully_reshardable"}
