"""FSDP2: each parameter is cut by rows among the ranks of a replica, and buffers stay whole."""

from collections.abc import Mapping

from shardcheck.contract.errors import Refusal
from shardcheck.forms.description import FormKind, Holding, Settings
from shardcheck.forms.optimizer import MOMENTS, STEP, parameter_groups, state_of
from shardcheck.models.companions import with_companions
from shardcheck.models.model import Model
from shardcheck.tensors import views
from shardcheck.tensors.boxes import Box, chunk
from shardcheck.tensors.views import View

# `world` counts all ranks. Rank r holds shard r % (world / replicas).
SETTINGS = {"world": 1, "replicas": 1}
SWEEP = (
    {"world": 2},
    {"world": 3},
    {"world": 1},
    {"world": 4, "replicas": 2},
    {"world": 4},
    {"world": 12},
    {"world": 6, "replicas": 2},
)


def is_sharded(model: Model, view: View) -> bool:
    tensor = model.tensors.get(views.first_name(view))
    return bool(view.shape) and not (tensor and tensor.buffer)


def hold_sharded(model: Model, settings: Settings, state: Mapping[str, View]) -> list[dict[str, View]]:
    shards = _shard_count(settings)
    held: list[dict[str, View]] = [{} for _ in range(shards)]
    for name, view in state.items():
        is_cut = is_sharded(model, view)
        for index, one in enumerate(held):
            start, length = chunk(0, view.shape[0], shards, index) if is_cut else (0, 0)
            one[name] = views.cut(view, 0, start, start + length) if is_cut else view
    return held * int(settings["replicas"])


def _shard_count(settings: Settings) -> int:
    shards, spare = divmod(settings["world"], settings["replicas"])
    if spare:
        raise Refusal(f"{settings['world']} ranks do not divide into {settings['replicas']} replicas")
    return int(shards)


def _boxes(view: View, shards: int) -> list[Box]:
    rows = (chunk(0, view.shape[0], shards, index) for index in range(shards))
    return [Box((start, *[0] * len(view.shape[1:])), (length, *view.shape[1:])) for start, length in rows]


def _hold_dcp(model: Model, settings: Settings) -> Holding:
    state, shards = with_companions(model, model.trained), _shard_count(settings)
    whole = {f"model.{name}": view for name, view in state.items()}
    if settings["optimizer"]:
        state, whole = _with_optimizer(model)
    boxes = {}
    for number, (name, view) in enumerate(whole.items()):
        # DCP saves each box once, and spreads that work over the ranks that have it.
        first = number % settings["replicas"] * shards
        own = _boxes(view, shards) if is_sharded(model, view) else [Box.whole(view.shape)]
        boxes[name] = list(enumerate(dict.fromkeys(own), first))
    return Holding(hold_sharded(model, settings, state), whole, boxes)


def _with_optimizer(model: Model) -> tuple[dict[str, View], dict[str, View]]:
    """The tensors by their names in memory, and by their keys in a save of what `get_state_dict` gives."""
    state = {**model.in_memory, STEP.name: STEP}
    whole = {f"model.{name}": view for name, view in model.in_memory.items()}
    for name, view in (entry for group in parameter_groups(model) for entry in group.items()):
        if view.dtype != "float32":
            raise Refusal(f"FSDP2's parameters are its master weights, and {name} is not float32")
        whole[f"optimizer.state.{name}.step"] = STEP
        for kind, moment in state_of(model, view).items():
            if kind in MOMENTS:
                state[f"{name}.{kind}"] = whole[f"optimizer.state.{name}.{kind}"] = moment
    return state, whole


DCP = FormKind(
    "dcp",
    """DCP's save of {"model": ...} under FSDP2""",
    SETTINGS,
    _hold_dcp,
    SWEEP,
    "shardcheck.systems.dcp.fixture",
    ("optimizer", "adapter"),
)
