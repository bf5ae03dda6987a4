"""The folders that transformers saves."""

from dataclasses import replace

from shardcheck.contract.forms.description import FormKind, Holding, Settings
from shardcheck.contract.models.following import with_companions
from shardcheck.contract.models.model import Model


def _hold(model: Model, settings: Settings) -> Holding:
    whole = with_companions(model, model.on_disk)
    return Holding([whole], whole, also=with_companions(model, model.in_memory))


def _hold_stacked(model: Model, settings: Settings) -> Holding:
    in_memory = with_companions(model, model.in_memory)
    whole = {name: view for name, view in in_memory.items() if name not in model.ties}
    return Holding([whole], whole, also=in_memory)


HF = FormKind(
    "hf",
    "A folder as save_pretrained writes it",
    {"files": 1},
    _hold,
    ({"files": 1}, {"files": 3}),
    "hf",
    sweeps_as_target=False,
)
HF_STACKED = replace(
    HF, name="hf-stacked", summary="The same under transformers 5's in-memory names", hold=_hold_stacked
)
