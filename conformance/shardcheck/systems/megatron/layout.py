"""The forms `megatron` and `megatron-dist`."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial

from shardcheck.contract import limits
from shardcheck.contract.errors import Refusal
from shardcheck.forms.description import FormKind, Holding, Settings
from shardcheck.models.model import Model
from shardcheck.systems.megatron.arguments import parallel_args
from shardcheck.systems.megatron.checks import check_rope, stated
from shardcheck.systems.megatron.optimizer import with_optimizer
from shardcheck.systems.megatron.run import Run
from shardcheck.systems.megatron.saved import as_keys_show, as_ranks_show, run_of
from shardcheck.systems.megatron.tensors import EMBEDDING, Tensors
from shardcheck.tensors.boxes import Shape

TRACKER = "latest_checkpointed_iteration.txt"
_SWEEP: tuple[Settings, ...] = (
    {"tp": 2},
    {"pp": 2},
    {"ep": 2},
    {"tp": 2, "pp": 2, "vpp": 2},
    {"tp": 2, "ep": 2},
    {"tp": 4},
    {"pp": 2, "first_stage": 1},
    {"tp": 2, "ep": 2, "etp": 1},
    {"pp": 4},
    {"tp": 2, "pp": 2},
    {"pp": 2, "ep": 3},
    {"tp": 3},
    {"tp": 2, "pp": 2, "ep": 4, "etp": 1},
    {"pp": 3, "first_stage": 2, "last_stage": 1},
    {"pp": 2, "vpp": 2, "ep": 2},
    {},
)


def run_for(model: Model, settings: Settings) -> Run:
    return run_of(model, parallel_args(model, settings))


def _hold(model: Model, settings: Settings, is_dist: bool) -> Holding:
    check_rope(model)
    run = run_for(model, settings)
    if run.world > limits.MAX_MODEL_RANKS:
        raise Refusal(f"that is {run.world} ranks, over {limits.MAX_MODEL_RANKS}", "limit_exceeded")
    return _holding(model, run, is_dist)


def _holding(model: Model, run: Run, is_dist: bool) -> Holding:
    # The form has no other extra, so any companions are an optimizer's.
    tensors = Tensors(replace(model, stored_as={}), run)
    weights = Holding(
        [tensors.of_rank(rank) for rank in range(run.world)],
        tensors.whole() if is_dist else None,
        tensors.boxes() if is_dist else {},
        padding_is_free=True,
        refit=partial(_refit, model, run, is_dist),
    )
    return with_optimizer(model, weights) if model.stored_as else weights


def _refit(model: Model, run: Run, is_dist: bool, shapes: Mapping[str, Shape]) -> Holding | None:
    """Any padded size is right, as are layers that are not stacked, and either name of MTP's layer."""
    if is_dist and stated(model.roles(), "prefix") + EMBEDDING in shapes:
        seen = as_keys_show(model, shapes)
        # Megatron loads a vocabulary of any size from torch_dist, whatever its ranks.
        own = replace(seen, te=run.te, stacked_layers=run.stacked_layers and seen.stacked_layers)
        is_same = (own.padded_vocab, own.stacked_layers) == (run.padded_vocab, run.stacked_layers)
    else:
        seen = as_ranks_show(run, shapes)
        own = replace(run, padded_vocab=seen.padded_vocab, mtp_module=seen.mtp_module)
        is_same = own == run
    try:
        return None if is_same else _holding(model, own, is_dist)
    except Refusal:
        return None


MEGATRON = FormKind(
    "megatron",
    "Each Megatron rank's tensors under its local names; on disk, mp_rank_* folders",
    {
        **{"tp": 1, "pp": 1, "vpp": 1, "ep": 1, "etp": None, "first_stage": None, "last_stage": None},
        # Under Megatron's own 128, the first rank would hold all of a tiny vocabulary.
        "vocab_multiple": 8,
        "spec": ("te", "te-sequential", "local"),
    },
    partial(_hold, is_dist=False),
    _SWEEP,
    "shardcheck.systems.megatron.fixture",
    resolve=lambda settings: {**settings, "etp": settings["etp"] or settings["tp"]},
    asked_of_target=("first_stage", "last_stage"),
    tracker=TRACKER,
)
MEGATRON_DIST = replace(
    MEGATRON,
    name="megatron-dist",
    summary="Megatron's torch_dist folder, with args in common.pt or in common_state",
    settings={**MEGATRON.settings, "layout": ("common-pt", "common-state", "bridge")},
    hold=partial(_hold, is_dist=True),
    # mp_rank_* folders cannot hold more expert TP than TP.
    sweep=(*_SWEEP[:7], {"ep": 2, "etp": 2}, *_SWEEP[7:], {"etp": 2}),
    extras=("optimizer",),
)
