"""Whether the config.json of an answer describes the model that was asked for."""

import json

from shardcheck.contract.errors import Refusal
from shardcheck.fixtures.saving import Found
from shardcheck.forms.conversion import Conversion
from shardcheck.judge.models.comparing import Fault
from shardcheck.judge.models.mtp import holds_mtp
from shardcheck.models.model import Model
from shardcheck.models.quantisation import QUANTIZATION_KEY
from shardcheck.models.quantised_modules import activation_scales, added_biases, misdescribed
from shardcheck.models.settings.comparison import UNREADABLE, Comparison, Saved, compare

_SHOWN = 3


def config_difference(conversion: Conversion, found: Found) -> str | None:
    config, model = found.config, conversion.target.model
    if not isinstance(config, dict):
        return "it is not a JSON object"
    if bool(config.get(QUANTIZATION_KEY)) != (QUANTIZATION_KEY in model.config):
        return f"it {'still has' if config.get(QUANTIZATION_KEY) else 'has no'} {QUANTIZATION_KEY}"
    if isinstance(method := config.get(QUANTIZATION_KEY), dict) and (clash := misdescribed(model, method)):
        return clash
    cast = [t.dtype for name, t in model.tensors.items() if t.is_cast and name not in model.schemes]
    has_mtp = any(tensor.optional == "mtp" for tensor in model.tensors.values())
    wanted = Saved(model.config, cast, is_loaded=False, has_mtp=has_mtp)
    dtypes = [found.tensors[name].dtype.name for name in sorted(found.tensors)]
    try:
        comparison = compare(
            wanted, Saved(config, dtypes, has_mtp=holds_mtp(conversion.target, found)), as_model=True
        )
    except Refusal as refusal:
        return refusal.message
    if UNREADABLE in comparison.different:
        return f"transformers cannot read it: {json.loads(comparison.b.get(UNREADABLE, 'null'))}"
    keys = comparison.different + [key for key in comparison.notes if key.endswith(".quant_method")]
    more = [f"and {len(keys) - _SHOWN} more"] * (len(keys) > _SHOWN)
    return "; ".join([_sentence(comparison, key) for key in keys[:_SHOWN]] + more) or None


def without_quantisers_extras(model: Model, faults: list[Fault]) -> list[Fault]:
    """A loader ignores a bias of zeros, and a scale of activations that the config does not ask for."""
    extra = {fault.name: fault.actual for fault in faults if fault.view is None and fault.actual is not None}
    idle = activation_scales(model, extra) | {
        name for name in added_biases(model, extra) if not extra[name].any()
    }
    return [fault for fault in faults if fault.name not in idle]


def _sentence(comparison: Comparison, key: str) -> str:
    wanted, given = comparison.a.get(key), comparison.b.get(key)
    if key == "dtype":
        return f"dtype is {given}, so transformers would round the {wanted} weights"
    if wanted is None:
        return f"it adds {key} = {given:.80}"
    return (
        f"it has no {key}, which is {wanted:.80}"
        if given is None
        else f"{key} is {given:.80}, not {wanted:.80}"
    )
