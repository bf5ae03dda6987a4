"""Suspects among the settings: a port that ignores one, and uses its default or a usual value."""

import json
from collections.abc import Iterator
from functools import partial
from typing import Any

from shardcheck.logits.causes.suspect import Dial, Suspect
from shardcheck.logits.settings import IS_ACTIVATION, IS_CAP, IS_EPSILON, IS_ROPE_BASE, IS_WINDOW, Settings

# So large that it is as if there were none.
_NO_WINDOW, _NO_CAP = 4096, 1e9
_ACTIVATIONS = ("silu", "gelu", "gelu_pytorch_tanh", "relu", "relu2")


def suspects(settings: Settings, *usual: Settings) -> Iterator[Suspect]:
    """`usual` are those of the model before the case changed any, and transformers' defaults."""
    if any(kind != "default" for name, kind in settings.values.items() if name.endswith("rope_type")):
        yield Suspect("setting_ignored", "ignores `rope_scaling`", settings.without_scaling())
    names = filter(settings.values.__contains__, settings.trials())
    # No window is the same as no layer that has one, and is the plainer way to say it.
    for name in sorted(names, key=lambda name: isinstance(settings.values[name], list)):
        value, key = settings.values[name], name.rpartition(".")[2]
        others = [each.values[name] for each in usual if name in each.values]
        if IS_WINDOW.search(key) or IS_CAP.search(key):
            if not value:
                continue
            none = _NO_WINDOW if IS_WINDOW.search(key) else _NO_CAP
            yield Suspect("setting_ignored", f"ignores `{name}`", settings.set(name, none))
            others = [other for other in others if other and not (IS_WINDOW.search(key) and other > 128)]
        for other in _distinct([*others, *_usual_values(key, value, settings)], value):
            text = f"ignores `{name}`, as if it were {json.dumps(other).removesuffix('.0')}"
            yield Suspect("setting_ignored", text, settings.set(name, other))
        if type(value) is int and value < 64:
            yield from (_misread(settings, name, near) for near in (value + 1, value - 1) if near > 0)


def dials(settings: Settings) -> Iterator[Dial]:
    for name in filter(settings.values.__contains__, settings.trials()):
        value = settings.values[name]
        if (type(value) is float or IS_ROPE_BASE.search(name)) and value > 0 and "rotary_f" not in name:
            yield Dial(value, partial(_misread, settings, name))


def _misread(settings: Settings, name: str, value: float) -> Suspect:
    text = f"acts as if `{name}` were {value:.3g}, where it is {settings.values[name]:g}"
    return Suspect("setting_misread", text, settings.set(name, value))


def _usual_values(key: str, value: Any, settings: Settings) -> list[Any]:
    if type(value) is bool:
        return [not value]
    if isinstance(value, list):
        rolled = ([*value[steps:], *value[:steps]] for steps in (1, -1))
        return [*([kind] * len(value) for kind in value), *rolled]
    if IS_ACTIVATION.search(key):
        return [*_ACTIVATIONS]
    if IS_EPSILON.search(key):
        return [1e-5, 1e-6, 1e-12]
    if IS_ROPE_BASE.search(key):
        return [1e4, 1e6, 5e5, *settings.matching(IS_ROPE_BASE).values()]
    if key == "query_pre_attn_scalar":
        return [settings.values.get("head_dim"), 256]
    return [1.0] if type(value) is float and not IS_CAP.search(key) else []


def _distinct(others: list[Any], value: Any) -> list[Any]:
    # A list of another length is of another depth, or of a setting that only has a like name.
    length = len(value) if isinstance(value, list) else None
    fitting = (o for o in others if o != value and not (isinstance(o, list) and len(o) != length))
    return [*{json.dumps(other): other for other in fitting if other is not None}.values()]
