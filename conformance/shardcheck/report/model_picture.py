"""A converted model as a table of modules against layers, with the wrong tensors marked."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache

from shardcheck.contract.errors import InputError, Refusal
from shardcheck.forms.conversion import by_rank, conversion_of
from shardcheck.forms.form import Form
from shardcheck.report.modules import layer_of, module_of
from shardcheck.report.runs import Result
from shardcheck.tensors.views import View, names_in

_MOST_MODULES, _MOST_LAYERS = 200, 64


@dataclass(frozen=True)
class ModelPicture:
    # None stands for the tensors that belong to no single layer.
    layers: tuple[int | None, ...]
    # A module, and for each layer how many of its tensors are wrong, and how many there are.
    rows: tuple[tuple[str, tuple[tuple[int, int], ...]], ...]
    note: str


@lru_cache(maxsize=64)
def _namings(model: str, source: str, target: str) -> list[dict[str, int | None]]:
    """Each set of names that an answer may use, with the layer of each. Empty for an unknown model."""
    try:
        forms = {"source_form": Form.parse(source), "target_form": Form.parse(target)}
        records = {key: {"name": form.name, "settings": form.given} for key, form in forms.items()}
        holding = conversion_of({"model_name": model, **records}).target.holding
    except (InputError, Refusal):
        return []
    namings: list[Mapping[str, View] | None] = [holding.whole, holding.also, by_rank(holding.ranks)]
    return [{name: _layer(view) for name, view in views.items()} for views in namings if views]


def _layer(view: View) -> int | None:
    """In the model, since a pipeline stage may number its layers from 0."""
    layers = {layer_of(name) for name in names_in(view)}
    return layers.pop() if len(layers) == 1 else None


def draw_model(result: Result) -> ModelPicture:
    """It needs no corpus, so it also draws cases that were made for one run."""
    wrong = set(result.wrong_tensors)
    namings = _namings(result.model, result.source_form, result.target_form)
    asked = max(namings, key=lambda naming: len(wrong & naming.keys()), default={})
    others = {name: layer_of(name) for name in result.wrong_tensors if name not in asked}
    cells: dict[str, dict[int | None, list[bool]]] = defaultdict(lambda: defaultdict(list))
    for name, layer in (asked | others).items():
        cells[module_of(name)][layer].append(name in wrong)
    found = {layer for row in cells.values() for layer in row}
    layers = sorted(found, key=lambda layer: -1 if layer is None else layer)[:_MOST_LAYERS]
    rows = tuple(
        (module, tuple((sum(row[layer]), len(row[layer])) for layer in layers))
        for module, row in [*cells.items()][:_MOST_MODULES]
    )
    notes = ["Only the wrong tensors are drawn, since this model or form is not built in."] * (not asked)
    if len(cells) > len(rows) or len(found) > len(layers):
        notes.append(f"It is cut to {len(rows)} modules and {len(layers)} columns.")
    return ModelPicture(tuple(layers), rows, " ".join(notes))
