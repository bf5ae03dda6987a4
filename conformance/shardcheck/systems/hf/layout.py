"""The folders that transformers saves."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from shardcheck.contract.errors import Refusal
from shardcheck.forms.description import FormKind, Holding, Settings
from shardcheck.models.companions import with_companions
from shardcheck.models.model import Model
from shardcheck.tensors.views import View


def _hold(model: Model, settings: Settings) -> Holding:
    whole = with_companions(model, model.on_disk)
    also: dict[str, View] = {}
    tied = {name: model.on_disk[stored] for name, stored in model.ties.items()}
    for name, view in {**tied, **model.in_memory}.items():
        # Not every kind of quantised expert can be stacked.
        with suppress(Refusal):
            also |= with_companions(model, {name: view})
    return Holding([whole], whole, also=also)


def _hold_stacked(model: Model, settings: Settings) -> Holding:
    in_memory = with_companions(model, model.in_memory)
    whole = {name: view for name, view in in_memory.items() if name not in model.ties}
    return Holding([whole], whole, also=in_memory)


def mtp_copies(model: Model) -> Iterator[tuple[str, View]]:
    """Published checkpoints give each MTP layer the embedding and the head once more."""
    for name, tensor in model.tensors.items():
        if tensor.optional == "mtp" and name.endswith(ending := ".eh_proj.weight"):
            layer, held = name.removesuffix(ending), model.in_memory
            yield f"{layer}.embed_tokens.weight", held["model.embed_tokens.weight"]
            yield f"{layer}.shared_head.head.weight", held["lm_head.weight"]


HF = FormKind(
    "hf",
    "A folder as save_pretrained writes it",
    {"files": 1},
    _hold,
    ({"files": 1}, {"files": 3}),
    "shardcheck.systems.hf.fixture",
    extras=("quant", "adapter"),
    sweeps_as_target=False,
)
HF_STACKED = replace(
    HF,
    name="hf-stacked",
    summary="The same under transformers 5's in-memory names",
    hold=_hold_stacked,
    extras=(),
)
