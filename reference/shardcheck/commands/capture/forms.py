"""A real checkpoint's form, at sizes that a tiny model can have."""

import math
from itertools import product

from shardcheck.checkpoints.reading import spelled
from shardcheck.contract.errors import InputError, Refusal
from shardcheck.forms.form import Form
from shardcheck.models.model import Model

# More ranks along one axis show nothing new, and slow the case.
_MOST = {"world": 12, "tp": 8, "ep": 8, "etp": 8}
_MOST_OF_OTHERS = 4


def fitting_form(real: str, model: Model) -> str:
    """It keeps as many kinds of parallelism as it can, and then as many ranks."""
    name, _, listed = real.partition(":")
    settings = dict(setting.split("=") for setting in listed.split(",") if setting)
    options = {key: _options(key, value) for key, value in settings.items()}
    candidates = [dict(zip(options, values, strict=True)) for values in product(*options.values())]

    def likeness(candidate: dict[str, str | int | None]) -> tuple[int, int]:
        kept = [value for value in candidate.values() if value not in (None, 1)]
        return len(kept), math.prod(value for value in kept if isinstance(value, int))

    for candidate in sorted(candidates, key=likeness, reverse=True):
        try:
            Form.parse(form := spelled(name, **candidate)).hold(model)
            return form
        except Refusal as refusal:
            reason = refusal
    raise InputError(f"the model, made tiny, cannot have the form {real} at any size: {reason}")


def _options(key: str, value: str) -> list[str | int | None]:
    if not value.isdigit():
        return [value]
    # Here 1 is not the default.
    if key in ("first_stage", "last_stage") or value == "1":
        return [*dict.fromkeys([value, "1"]), None]
    return [*range(min(int(value), _MOST.get(key, _MOST_OF_OTHERS)), 0, -1)]
