"""llama.cpp's layout of a model, by the mappings that were learnt from its converter and are shipped here."""

import ast
import json
import math
from dataclasses import replace
from functools import cache
from pathlib import Path

from shardcheck.contract.errors import Refusal
from shardcheck.forms.description import FormKind, Holding, Settings
from shardcheck.mappings.applying import apply
from shardcheck.mappings.files import MappingFile, Unlearnt, load_mapping
from shardcheck.models.model import Model
from shardcheck.tensors import views
from shardcheck.tensors.views import View

MAPPINGS = Path(__file__).with_name("mappings")
EMBEDDING, HEAD, ROPE_FREQS = "token_embd.weight", "output.weight", "rope_freqs.weight"
# The converter works these out from the config's RoPE settings.
DERIVED = (ROPE_FREQS, "rope_factors_long.weight", "rope_factors_short.weight")


@cache
def architectures() -> dict[str, str]:
    """From `model_type` to `general.architecture`."""
    return dict(json.loads((MAPPINGS / "architectures.json").read_text()))


def tensors_of(model: Model) -> dict[str, View]:
    """In the model's own dtypes, since a file may have any. Raises `Refusal`."""
    if (kind := model.config["model_type"]) not in architectures():
        raise Refusal(
            f"model_type: no mapping from llama.cpp is known for {kind!r:.60}; learn one for --mapping"
        )
    # llama.cpp runs none of the tensors that transformers does not load.
    loaded = model.without({tensor.optional for tensor in model.tensors.values() if tensor.optional})
    try:
        mapped = apply(_mapping(kind), model.config, loaded.on_disk)
    except Unlearnt as unlearnt:
        raise Refusal(f"llama.cpp's {unlearnt}") from unlearnt
    return {name: _traceable(view) for name, view in mapped.views.items()}


@cache
def _mapping(model_type: str) -> MappingFile:
    """Without its casts. RoPE's scaling bears only on the tensors that are derived."""
    mapping = load_mapping(MAPPINGS, model_type, origin=f"mapping for {model_type}")
    return replace(
        mapping,
        dtype=None,
        requirements=[each for each in mapping.requirements if "rope_type" not in ast.unparse(each[1])],
        rules=[
            replace(rule, attributes=tuple(each for each in rule.attributes if each[0] != "dtype"))
            for rule in mapping.rules
        ],
    )


def _traceable(view: View) -> View:
    """With a reshape that only splits the first axis, or drops an axis of 1, as steps that can be undone."""
    if isinstance(view, views.Joined):
        return replace(view, parts=tuple(map(_traceable, view.parts)))
    if not isinstance(view, views.Derived):
        return view
    of = _traceable(view.of)
    if isinstance(view, views.Reshape):
        if (math.prod(view.shape[:2]), *view.shape[2:]) == of.shape and len(view.shape) > 1:
            return views.stack([views.share(of, 0, n, view.shape[0]) for n in range(view.shape[0])])
        for axis in (axis for axis, size in enumerate(of.shape) if size == 1):
            if views.pick(of, 0, axis).shape == view.shape:
                return views.pick(of, 0, axis)
    return replace(view, of=of)


def _hold(model: Model, settings: Settings) -> Holding:
    held = tensors_of(model)
    for name in (name for name, view in held.items() if isinstance(view, views.Apply)):
        raise Refusal(f"it changes the values of {name}, which cannot be undone; use a mapping or an engine")
    mapped = {name for view in held.values() for name in views.names_in(view)}
    for name in (name for name, tensor in model.tensors.items() if not (tensor.optional or name in mapped)):
        raise Refusal(f"it has no tensor for {name}")
    # llama.cpp computes with vectors in float32.
    whole = {
        name: views.cast(view, "float32") if len(view.shape) == 1 else view for name, view in held.items()
    }
    also = {HEAD: whole[EMBEDDING]} if HEAD not in whole else {}
    return Holding([whole], whole, also=whole | also, unjudged=DERIVED)


GGUF = FormKind(
    "gguf",
    "llama.cpp's file, model.gguf, in a dtype that rounds nothing",
    {},
    _hold,
    ({},),
    "shardcheck.systems.gguf.fixture",
)
