"""What a ZeRO folder holds beside the weights: the optimizer's state and the trainer's."""

from collections.abc import Sequence
from typing import Any

from shardcheck.checkpoints.files.rank_files import RankFile
from shardcheck.checkpoints.files.state_dicts import add_rank_states
from shardcheck.checkpoints.storage.files import SourceFile
from shardcheck.checkpoints.storage.folders import SourceFolder
from shardcheck.checkpoints.tensors.inventory import Builder, Inventory, Payload
from shardcheck.contract.files import understanding
from shardcheck.systems.zero import reader, zero_files
from shardcheck.systems.zero.slices import LAYERS, Slices
from shardcheck.systems.zero.zero_files import ZeroFiles

# The weights, and how the ranks share them.
_NOT_STATE = {
    *("module", "buffer_names", "param_shapes", "shared_params", "frozen_param_shapes"),
    *("frozen_param_fragments", "single_partition_of_fp32_groups", "fp32_flat_groups", "zero_stage"),
    *("partition_count", "group_paddings", "param_alignment_paddings", "param_slice_mappings"),
    *("dp_world_size", "mp_world_size", "ds_version", "base_optimizer_state", "optimizer_state_dict"),
    *(LAYERS, "ds_zero_partition_groups", "folding"),
    # Only stage 2 repeats this from `ds_config`.
    "clip_grad",
}


def read_state(source: SourceFolder) -> Inventory:
    """A moment is `exp_avg.NAME`, with its parameter's shape, and the same on any number of ranks."""
    saves, builder = zero_files.load(source), Builder()
    first, tp = saves[0].models[0], len(saves)
    optimizers = _by_rank([save.optimizers for save in saves])
    with understanding(optimizers[0].file.path, zero_files.WHAT):
        slices, inners = Slices(first, tp), [_inner(held) for held in optimizers]
        states = [list(inner["state"].values()) for inner in inners]
        weights = [reader.master_weights(held, saves[0].stage) for held in optimizers]
        for key in [key for key in next(iter(states[0]), {}) if _is_moment(key, states, weights)]:
            moments = [[state.pop(key) for state in held] for held in states]
            for piece in reader.unflattened(saves, slices, [moments[rank::tp] for rank in range(tp)]):
                reader.add(builder, piece._replace(name=f"{key}.{piece.name}", role="optimizer_state"))
        rests = [
            (held.rank, held.file, _state_of(held.saved) | inner)
            for held, inner in zip(optimizers, inners, strict=True)
        ]
        trainers = trainer_states(saves, slices)
    add_rank_states(builder, rests)
    add_rank_states(builder, trainers)
    return builder.finish()


def trainer_states(saves: Sequence[ZeroFiles], slices: Slices) -> list[tuple[int, SourceFile, object]]:
    models = _by_rank([save.models for save in saves])
    return [
        (held.rank, held.file, {"trainer": _trainer_state(held.saved, models[0].saved, slices)})
        for held in models
    ]


def _by_rank(by_tp_rank: Sequence[Sequence[RankFile]]) -> list[RankFile]:
    files = (held for neighbours in zip(*by_tp_rank, strict=True) for held in neighbours)
    return [held._replace(rank=rank) for rank, held in enumerate(files)]


def _inner(held: RankFile) -> dict[str, Any]:
    """The state dict of the optimizer that ZeRO wraps."""
    inner = held.saved.get("base_optimizer_state", held.saved.get("optimizer_state_dict")) or {}
    # An elastic checkpoint has only a list of states.
    if isinstance(inner, list):
        return {"state": dict(enumerate(inner))}
    order = [index for group in inner.get("param_groups", ()) for index in group["params"]]
    state = inner.get("state", {})
    return {**inner, "state": {index: state[index] for index in order if index in state} | state}


def _is_moment(key: str, states: Sequence[list[Any]], weights: Sequence[list[Payload]]) -> bool:
    """Whether every flat buffer of weights has one like it under this key."""
    return all(
        len(held) == len(flats)
        and all(isinstance(s.get(key), Payload) and len(s[key].shape) == 1 for s in held)
        and all(state[key].shape >= flat.shape for state, flat in zip(held, flats, strict=True))
        for held, flats in zip(states, weights, strict=True)
    )


def _state_of(saved: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in saved.items() if key not in _NOT_STATE}


def _trainer_state(model: dict[str, Any], first: dict[str, Any], slices: Slices) -> dict[str, Any]:
    """With whatever the module saved that is neither a parameter nor a buffer. Only rank 0 lists ties."""
    groups = [*model["param_shapes"], model["buffer_names"], model.get("frozen_param_shapes") or ()]
    weights = {name for group in (*groups, first.get("shared_params") or ()) for name in group}
    weights |= {*filter(slices.is_router_alias, model["module"])}
    return _state_of(model) | {"module": {k: v for k, v in model["module"].items() if k not in weights}}
