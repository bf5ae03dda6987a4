"""The form `verl-fsdp`: FSDP2's cuts, with a file for each rank."""

from shardcheck.forms.description import FormKind, Holding, Settings
from shardcheck.models.companions import with_companions
from shardcheck.models.model import Model
from shardcheck.systems.dcp.layout import SETTINGS, SWEEP, hold_sharded


def _hold(model: Model, settings: Settings) -> Holding:
    state = with_companions(model, model.trained)
    return Holding(hold_sharded(model, settings, state), state)


VERL_FSDP = FormKind(
    "verl-fsdp",
    "verl's folder of DTensor rank files",
    SETTINGS,
    _hold,
    SWEEP,
    "shardcheck.systems.fsdp.fixture",
    ("adapter",),
)
