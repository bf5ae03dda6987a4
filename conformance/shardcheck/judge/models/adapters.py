"""This finds how a weight was merged wrongly, and whether an answer's adapter_config.json will do."""

import re
from typing import Any

import numpy as np

from shardcheck.compare.causes import Finding
from shardcheck.compare.naming import pattern, place
from shardcheck.contract.errors import InputError
from shardcheck.contract.schemas import validate
from shardcheck.corpus.peft_sites import is_copied, weight_sites
from shardcheck.judge.models.evidence import ModelTensor
from shardcheck.models.model import Model
from shardcheck.tensors.dtypes import Array
from shardcheck.tensors.views import names_in

# One rounding to bfloat16.
_SLACK = 2**-8


def saved_ignored(tensor: ModelTensor) -> Finding | None:
    model, base = tensor.scene.conversion.source.model, tensor.base()
    if base is None or not model.adapter:
        return None
    views = tensor.scene.conversion.target.model.in_memory
    saved = {part for name in model.adapter.saved for part in names_in(views[name])}
    if saved & {*names_in(tensor.view)} and np.allclose(
        tensor.actual.astype(float), base.astype(float), _SLACK, 0
    ):
        return Finding("saved_ignored", "is the base's, not the adapter's copy")
    return None


def other_delta(tensor: ModelTensor) -> Finding | None:
    if (base := tensor.base()) is None or base.ndim < 2:
        return None
    delta, found = (
        each.astype(np.float64) - base.astype(np.float64) for each in (tensor.expected, tensor.actual)
    )
    others = {matrix.tobytes() for one in _deltas_like(tensor, delta) for matrix in _matrices(one)}
    if all(matrix.tobytes() in others for matrix in _matrices(found)):
        return Finding("expert_delta", "has another expert's delta")
    return None


def other_mix(tensor: ModelTensor) -> Finding | None:
    model, stored = tensor.scene.conversion.source.model, tensor.scene.case.origins["stored"]
    held = (name for name, view in model.in_memory.items() if view == tensor.view)
    name, mix = next(held, ""), model.adapter.mix if model.adapter else ()
    if len(mix := tuple(each for each in mix if name in each.adapted)) < 2 or (base := tensor.base()) is None:
        return None
    deltas = np.column_stack(
        [
            (stored[pair.b].astype(float) @ stored[pair.a].astype(float)).ravel() * site.scale
            for each in mix
            for pair, site in [(each.adapted[name], weight_sites(each.config, model)[name])]
        ]
    )
    found = np.nan_to_num(tensor.actual.astype(float) - base.astype(float)).ravel()
    weights = np.linalg.lstsq(deltas, found)[0]
    wanted = [each.weight for each in mix]
    if np.allclose(weights, wanted, 0.02) or np.std(found - deltas @ weights) > 0.02 * np.std(found):
        return None
    given, asked = (" and ".join(f"{round(one, 2) + 0:g}" for one in each) for each in (weights, wanted))
    return Finding("scale", f"has its adapters at the weights {given}, not {asked}")


def _matrices(array: Array) -> Array:
    # Adding 0 makes -0.0 into 0.0.
    return array.reshape(-1, *array.shape[-2:]) + 0.0


def _deltas_like(tensor: ModelTensor, own: Array) -> list[Array]:
    """Its own, and those of the layer's other experts."""
    origins, here = tensor.scene.case.origins, place(tensor.name)
    alike = (
        n for n in origins["stored"] if pattern(n) == pattern(tensor.name) and place(n).layer == here.layer
    )
    return [
        own,
        *(origins["wanted"][n].astype(np.float64) - origins["stored"][n].astype(np.float64) for n in alike),
    ]


def adapter_difference(model: Model, config: Any) -> str | None:
    """How PEFT, given this config, would make another model of the right tensors."""
    assert model.adapter
    try:
        validate(config, "peft-config", "it")
        theirs = weight_sites(config, model)
    except (InputError, re.error, TypeError) as error:
        return str(error)
    if config.get("use_dora"):
        return "use_dora is set"
    # Otherwise PEFT would load the copy into the weight that both names share.
    for name in model.adapter.saved if model.adapter.unties(model.ties) else ():
        if not is_copied(config, name):
            return f"its modules_to_save does not have {name}"
    for name, ours in weight_sites(model.adapter.config, model).items():
        if name not in theirs:
            return f"it does not select {name}"
        for key in ("rank", "scale"):
            if not np.isclose(given := getattr(theirs[name], key), wanted := getattr(ours, key), 1e-9, 0):
                return f"by it, {name} has the {key} {given:g}, not {wanted:g}"
    return None
