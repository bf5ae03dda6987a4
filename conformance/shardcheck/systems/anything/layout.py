"""The target that stands for whatever an implementation makes."""

from shardcheck.forms.description import FormKind, Holding, Settings
from shardcheck.models.model import Model


def _hold(model: Model, settings: Settings) -> Holding:
    """No mapping is known, so the judge looks for each element of these."""
    return Holding([model.on_disk], model.on_disk)


ANY = FormKind(
    "any",
    "As a target only: whatever the implementation makes",
    {},
    _hold,
    ({},),
    "shardcheck.systems.anything.fixture",
)
