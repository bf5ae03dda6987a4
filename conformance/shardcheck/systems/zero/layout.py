"""DeepSpeed's ZeRO: parameters are flattened, and their elements are dealt out among the ranks.

Tensors have transformers' in-memory names. With an optimizer there are also `NAME.master`, `NAME.exp_avg`,
`NAME.exp_avg_sq` and `step`. A rank's piece is flat, and has no padding.
"""

import math

from shardcheck.contract.errors import Refusal
from shardcheck.forms.description import FormKind, Holding, Settings
from shardcheck.forms.optimizer import STEP, parameter_groups, state_of
from shardcheck.layouts.zero import partition_size, stage2_ranges
from shardcheck.models.model import Model
from shardcheck.tensors import views
from shardcheck.tensors.views import View

_SWEEP = ({"world": 2}, {"world": 3}, {"world": 1}, {"world": 4}, {"world": 12})


def is_buffer(model: Model, name: str) -> bool:
    return model.tensors[views.first_name(model.in_memory[name])].buffer


def _hold_stage2(model: Model, settings: Settings) -> Holding:
    """Every rank has the whole model, and its range of each group's optimizer state."""
    whole, world = whole_tensors(model, settings), settings["world"]
    ranks = [dict(model.in_memory) for _ in range(world)]
    for group in parameter_groups(model) if settings["optimizer"] else ():
        flat = {name: {k: _flat(v) for k, v in state_of(model, view).items()} for name, view in group.items()}
        sizes = {name: math.prod(view.shape) for name, view in group.items()}
        for rank, held in enumerate(ranks):
            for name, kept in stage2_ranges(sizes, world, rank).items():
                held |= {f"{name}.{k}": views.cut(v, 0, kept.start, kept.stop) for k, v in flat[name].items()}
                held[STEP.name] = STEP
    return Holding(ranks, whole)


def _hold_stage3(model: Model, settings: Settings) -> Holding:
    """Each parameter is cut by itself, frozen or not."""
    whole, world = whole_tensors(model, settings), settings["world"]
    ranks: list[dict[str, View]] = [{} for _ in range(world)]
    for name, view in whole.items():
        stays_whole = view is STEP or (name in model.in_memory and is_buffer(model, name))
        flat, size = _flat(view), partition_size(3, math.prod(view.shape), world)
        for rank, held in enumerate(ranks):
            held[name] = view if stays_whole else views.cut(flat, 0, rank * size, (rank + 1) * size)
    return Holding(ranks, whole)


def _hold_universal(model: Model, settings: Settings) -> Holding:
    whole = whole_tensors(model, settings)
    return Holding([whole], whole)


def whole_tensors(model: Model, settings: Settings) -> dict[str, View]:
    groups = parameter_groups(model)
    dtypes = sorted({view.dtype for group in groups for view in group.values()})
    if dtypes not in (["float32"], ["bfloat16"], ["float16"]):
        raise Refusal(
            f"ZeRO trains in one dtype of 16 or 32 bits, and it has {' and '.join(dtypes) or 'none'}"
        )
    if not settings["optimizer"]:
        return dict(model.in_memory)
    trained = (entry for group in groups for entry in group.items())
    state = {f"{name}.{kind}": v for name, view in trained for kind, v in state_of(model, view).items()}
    return {**model.in_memory, **state, STEP.name: STEP}


def _flat(view: View) -> View:
    return views.reshape(view, (math.prod(view.shape),))


ZERO2 = FormKind(
    "zero2",
    "A DeepSpeed folder, of ZeRO stage 2",
    {"world": 1},
    _hold_stage2,
    _SWEEP,
    "shardcheck.systems.zero.fixture",
    ("optimizer",),
)
ZERO3 = FormKind(
    "zero3",
    "A DeepSpeed folder, of ZeRO stage 3",
    {"world": 1},
    _hold_stage3,
    _SWEEP,
    "shardcheck.systems.zero.fixture",
    ("optimizer",),
)
UNIVERSAL = FormKind(
    "zero-universal",
    "DeepSpeed's universal checkpoint",
    {},
    _hold_universal,
    ({},),
    "shardcheck.systems.zero.fixture_universal",
    ("optimizer",),
)
