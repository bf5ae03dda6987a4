"""What a `convert_model` request asks: here is this model in that form; give it to me in this one."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, TypeVar

from shardcheck.contract.errors import Refusal
from shardcheck.forms.description import Holding
from shardcheck.forms.form import Form
from shardcheck.models.catalogue import SPEC_KEYS, ModelSpec, builtin_model
from shardcheck.models.configs import Config
from shardcheck.models.model import Model
from shardcheck.tensors.functions import INEXACT
from shardcheck.tensors.views import Apply, View, first_name, names_in

T = TypeVar("T")

OPERATION = "convert_model"
# In the input folder.
CHECKPOINT_FOLDER = "checkpoint"
# For a form with a tracker, the same files are also in the folder that the tracker names.
ITERATION = 100
ITERATION_FOLDER = f"iter_{ITERATION:07}"
PREVIOUS_FOLDER = "previous"
MODEL_FOLDER = "model"
RANKS_FILE = "ranks.safetensors"


@dataclass(frozen=True)
class Side:
    form: Form
    # With the form's extras.
    model: Model
    holding: Holding

    @property
    def applied(self) -> list[Apply]:
        """What its ranks hold only as a function of the model's values."""
        return [view for held in self.holding.ranks for view in held.values() if isinstance(view, Apply)]


@dataclass(frozen=True)
class Conversion:
    source: Side
    target: Side

    @property
    def quantises(self) -> bool:
        """It then has no one right answer, and the target's choice of modules is only an example."""
        return bool(self.target.model.schemes and not self.source.model.schemes)

    @cached_property
    def rounded(self) -> set[str]:
        """The model's tensors that pass through a function which libraries round differently."""
        applied = (*self.source.applied, *self.target.applied)
        return {first_name(view) for view in applied if view.function in INEXACT}


def conversion_of(request: Mapping[str, Any]) -> Conversion:
    """Raises `Refusal`, with the reason, if there can be no such conversion."""
    spec = spec_of(request)
    text = json.dumps([spec.config, *(getattr(spec, key) for key in SPEC_KEYS)])
    (source, target), is_for_engine = forms_of(request), bool(request.get("logits"))
    _check(source, target, spec.config, is_for_engine)
    conversion = _conversion(text, source, target, request.get("output_dtype"))
    if target.name == "any" and not is_for_engine and conversion.rounded:
        raise Refusal(f"{source} rounds {min(conversion.rounded)}, so that no mapping could be exact")
    return conversion


def spec_of(request: Mapping[str, Any]) -> ModelSpec:
    if "base_config" not in request:
        return builtin_model(request["model_name"])
    own = (request.get(key, {}) for key in ("base_config", *SPEC_KEYS))
    return ModelSpec(request["model_name"], *own)


def forms_of(request: Mapping[str, Any]) -> tuple[Form, Form]:
    return Form.of(request["source_form"]), Form.of(request["target_form"])


def misfit(request: Mapping[str, Any], reads: Sequence[Form], writes: Sequence[Form]) -> str | None:
    """Why it is not for a converter of these forms, if it is not. No forms stands for every form."""
    source, target = forms_of(request)
    if reads and not any(form.admits(source) for form in reads):
        return f"does not read {source}"
    if writes and not any(form.admits(target, as_target=True) for form in writes):
        return f"does not write {target}"
    return None


def by_rank(ranks: Iterable[Mapping[str, T]] | Mapping[int, Mapping[str, T]]) -> dict[str, T]:
    """Every rank's tensors in one table, named as in `rank1/w`."""
    numbered = ranks.items() if isinstance(ranks, Mapping) else enumerate(ranks)
    return {f"rank{rank}/{name}": value for rank, held in numbered for name, value in held.items()}


def of_rank(table: Mapping[str, T], rank: int) -> dict[str, T]:
    prefix = f"rank{rank}/"
    return {name.removeprefix(prefix): value for name, value in table.items() if name.startswith(prefix)}


def _check(source: Form, target: Form, config: Config, is_for_engine: bool) -> None:
    if source.name == "any":
        raise Refusal("any is a target only")
    if is_for_engine and config["dtype"] != "float32":
        raise Refusal("an engine needs a float32 model, as rounding would hide a fault")
    if target.name == "any" and "adapter" in source.extras and not is_for_engine:
        raise Refusal("under the target any, nothing says whether an adapter is to be merged")
    if is_for_engine and "quant" in source.extras:
        raise Refusal("engines round a quantised model in their own ways, so its logits show nothing")
    if source.extras.get("adapter") == "lora-mix" and (source.name != "hf" or target.extras):
        raise Refusal("a mix of adapters lies only beside the form hf, and is there to be merged")
    if is_for_engine and source.extras.get("adapter") not in (None, "lora"):
        raise Refusal("of the adapters, only adapter=lora has cases for an engine")
    for extra, choice in target.extras.items():
        quantises = extra == "quant" and source.name == target.name == "hf" and not source.extras
        if source.extras.get(extra) != choice and not quantises:
            raise Refusal(f"the target has {extra}={choice}, which no converter can make of a source without")


def _conversion(spec: str, source: Form, target: Form, dtype: str | None) -> Conversion:
    model = _model(spec, None)
    stored = _side(source, spec, None)
    if stored.model.adapter and stored.model.adapter.unties(model.ties) and "adapter" not in target.extras:
        config, *rest = json.loads(spec)
        if _model(spec := json.dumps([config | {"tie_word_embeddings": False}, *rest]), dtype).ties:
            raise Refusal("its adapter unties the head, which its config cannot say")
    asked = _side(target, spec, dtype)
    groups = {tensor.optional for tensor in model.tensors.values() if tensor.optional}
    if lacking := groups and groups - _groups_in(model, stored.holding.ranks):
        if asked.holding.also is None and (needed := lacking & _groups_in(model, asked.holding.ranks)):
            raise Refusal(f"{target} holds {min(needed)}, and {source} does not")
        asked = _side(target, spec, dtype, frozenset(lacking))
    if stored.model.schemes and asked.model.schemes and (lost := _records_in(asked) - _records_in(stored)):
        raise Refusal(f"{target} holds {min(lost)}, and {source} does not")
    return Conversion(stored, asked)


def _side(form: Form, spec: str, dtype: str | None, without: frozenset[str] = frozenset()) -> Side:
    return Side(form, *_held(_Resolved(form, form.name, json.dumps(form.settings)), spec, dtype, without))


@dataclass(frozen=True)
class _Resolved:
    """A form as a key, whichever of its settings were stated."""

    form: Form = field(compare=False)
    name: str
    settings: str


# The harness asks several times for each case, and many cases share a side.
@lru_cache(maxsize=64)
def _held(key: _Resolved, spec: str, dtype: str | None, without: frozenset[str]) -> tuple[Model, Holding]:
    dressed = key.form.dress(_model(spec, dtype).without(without))
    return dressed, key.form.hold(dressed)


@lru_cache(maxsize=64)
def _model(spec: str, dtype: str | None) -> Model:
    config, *rest = json.loads(spec)
    return ModelSpec("", config | ({"dtype": dtype, "torch_dtype": dtype} if dtype else {}), *rest).describe()


def _records_in(side: Side) -> set[str]:
    """The companions that only describe a quantised weight, which an engine may drop."""
    schemes = side.model.schemes.items()
    records = {each.name(name) for name, scheme in schemes for each in (scheme.record, scheme.groups) if each}
    return records & {n for held in side.holding.ranks for view in held.values() for n in names_in(view)}


def _groups_in(model: Model, ranks: Sequence[Mapping[str, View]]) -> set[str]:
    names = {name for held in ranks for view in held.values() for name in names_in(view)}
    return {tensor.optional for name, tensor in model.tensors.items() if tensor.optional and name in names}


def source_folder(root: Path) -> Path:
    """Of a staged request."""
    return root / (ITERATION_FOLDER if (root / ITERATION_FOLDER).is_dir() else CHECKPOINT_FOLDER)
