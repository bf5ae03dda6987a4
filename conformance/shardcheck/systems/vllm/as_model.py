"""vLLM's `sharded_state`."""

import math
import re
from collections.abc import Mapping
from itertools import product

import numpy as np

from shardcheck.checkpoints.engine.streaming import read_range
from shardcheck.checkpoints.reading import Reading
from shardcheck.checkpoints.tensors.checkpoint import Checkpoint
from shardcheck.contract import limits
from shardcheck.contract.errors import Refusal
from shardcheck.forms.form import Form
from shardcheck.models.model import Model
from shardcheck.systems.vllm.layout import Place, places
from shardcheck.systems.vllm.reader import RANK_FILE, REPLICA
from shardcheck.tensors.views import Apply, View, first_name

# A parameter that two modules share is stored under whichever name sorts first.
_ALIASES = {
    ".experts._shared_experts._layer.": ".shared_experts.",
    ".experts.gate.": ".gate.",
    ".experts.routed_experts.e_score_": ".gate.e_score_",
    ".mla_attn.": ".",
}
_CACHE_SCALE = re.compile(r".*attn\._?(q|k|v|prob)_(scale|zero_point)")
_UNUSED = {"scale": np.float32(1), "zero_point": np.float32(0)}


def has_ranks(checkpoint: Checkpoint) -> bool:
    is_one_rank = checkpoint.format == "hf" and any(map(RANK_FILE.fullmatch, checkpoint.source.files))
    return is_one_rank or checkpoint.format == "vllm"


def read(checkpoint: Checkpoint, model: Model) -> Reading:
    ranks = {
        name: Place(int(replica["dp"]) if (replica := REPLICA.match(name)) else 0, 0, int(found["tp"]))
        for name, tensor in checkpoint.tensors.items()
        if (found := RANK_FILE.fullmatch(tensor.groups[0][0].payload_file))
    }
    tp = max((place.tp for place in ranks.values()), default=0) + 1
    replicas = max((place.dp for place in ranks.values()), default=0) + 1
    # A fused module keeps the `weight_shape` of whichever part came last.
    idle = [name for name in ranks if name.endswith(".weight_shape") or _is_unused(checkpoint, name)]
    readings, refusals = [], []
    # The files do not say whether the experts are cut or dealt out.
    for ep, pad in product(sorted({1, tp, tp * replicas}), _paddings(checkpoint)):
        try:
            form = Form(
                "vllm",
                {key: size for key, size in (("tp", tp), ("ep", ep), ("pad_experts", pad)) if size > 1},
            )
            held = _views(form, model, ranks)
            applied = {name: view for name, view in held.items() if isinstance(view, Apply)}
            held |= {name: view.of for name, view in applied.items()}
            functions = {first_name(view): (view.function, view.constant) for view in applied.values()}
            readings.append(Reading(str(form), model, held, idle=idle, functions=functions))
        except Refusal as refusal:
            refusals.append(refusal)
    if not readings:
        raise refusals[0]
    infos = checkpoint.infos
    return max(
        readings,
        key=lambda each: sum(n in infos and infos[n].shape == v.shape for n, v in each.views.items()),
    )


def _paddings(checkpoint: Checkpoint) -> list[int]:
    """No padding, and the power of two that would give the experts' rows if any does."""
    rows = (
        info.shape[-1]
        for name, info in checkpoint.infos.items()
        if name.endswith(".w2_weight") and info.shape
    )
    return sorted({1, math.gcd(next(rows, 1), limits.MAX_MODEL_RANKS)})


def _views(form: Form, model: Model, ranks: Mapping[str, Place]) -> dict[str, View]:
    """Layers keep their numbers on every stage, so one stage's names stand for all."""
    own = dict(zip(places(form.settings), form.hold(model).ranks, strict=True))
    # Replicas that share no experts out are copies of the first.
    held = {place: own.get(place) or own[place._replace(dp=0)] for place in {*ranks.values()}}
    views = {}
    for stored, rank in ranks.items():
        name = stored.rpartition("/")[2]
        for alias, plain in _ALIASES.items():
            name = name.replace(alias, plain)
        if name not in held[rank]:
            # Qwen has one shared expert, with a gate of its own.
            name = name.replace(".shared_experts.expert_gate.", ".shared_expert_gate.")
            name = name.replace(".shared_experts.", ".shared_expert.")
        if model.ties:
            name = name.replace("lm_head.weight", "model.embed_tokens.weight")
        if name in held[rank]:
            views[stored] = held[rank][name]
    # What is absent tells which weights are quantised.
    owners = {stored[: stored.rfind("/") + 1]: rank for stored, rank in ranks.items()}
    return {owner + name: view for owner, rank in owners.items() for name, view in held[rank].items()} | views


def _is_unused(checkpoint: Checkpoint, name: str) -> bool:
    """Whether it is a scale of a KV cache that is not quantised."""
    found = _CACHE_SCALE.fullmatch(name)
    if not found or checkpoint.tensors[name].info not in (((), "float32"), ((1,), "float32")):
        return False
    return bool(read_range(checkpoint.whole(name), 0, 1).view(np.float32)[0] == _UNUSED[found[2]])
