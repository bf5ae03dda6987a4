"""The architectures that have a table, their tiny models by name, and the model that a spec describes."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any

from shardcheck.contract.errors import InputError, Refusal
from shardcheck.contract.plugins import load_plugins
from shardcheck.contract.text import suggestion
from shardcheck.models.architecture import ABSENT, Architecture
from shardcheck.models.architectures import ARCHITECTURES
from shardcheck.models.architectures.relatives import RELATIVES
from shardcheck.models.assigning import family_roles, own_roles
from shardcheck.models.configs import Config
from shardcheck.models.listing import listed
from shardcheck.models.model import Model, Tensor
from shardcheck.models.roles import Conventions, Roles
from shardcheck.tensors import view_data
from shardcheck.tensors.views import View, Whole


@dataclass(frozen=True)
class ModelSpec:
    """A model as JSON data, in the fields that a recipe and a request have for it."""

    name: str
    config: Config
    # All the tensors, for an architecture that is not built in. For one that is, those that it has besides.
    tensors: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    # The state dict, as `view_data` of `tensors`. With it, `tensors` are all, whatever the architecture.
    in_memory: Mapping[str, Any] = field(default_factory=dict)
    # The fields of `Conventions`, for an architecture that has no table of its own.
    conventions: Mapping[str, Any] = field(default_factory=dict)
    # A built-in model that is sized for `quant`.
    large: bool = field(default=False, compare=False, kw_only=True)
    # A built-in model that is there for its settings.
    for_settings: bool = field(default=False, compare=False, kw_only=True)

    def describe(self) -> Model:
        """Raises `Refusal`, which names the key, if the config makes no sense."""
        is_listed = self.in_memory or (self.tensors and not is_built_in(self.config))
        model = self._with_own_tensors(Model(self.config, {}, {}) if is_listed else describe(self.config))
        if self.in_memory:
            model = replace(model, in_memory=dict(self._held(model)))
        return with_roles(model, self._conventions)

    def recipe_keys(self) -> dict[str, Any]:
        """What a recipe says to have this model."""
        if builtin_models().get(self.name) == self:
            return {"model": self.name}
        # TOML has no null.
        config = text if "null" in (text := json.dumps(self.config, indent=1)) else self.config
        own = {"config": config, **{key: getattr(self, key) for key in SPEC_KEYS}}
        return {"model": self.name} | {key: value for key, value in own.items() if value}

    def _conventions(self) -> Conventions:
        if not self.conventions:
            raise Refusal(
                f"the names of {self.config.get('model_type')} give its roles, but its norms and its RoPE "
                "were not found to work in a way that is known, and no `conventions` state that they do"
            )
        return Conventions(**self.conventions)

    def _held(self, model: Model) -> Iterator[tuple[str, View]]:
        stored = model.on_disk
        for name, data in self.in_memory.items():
            try:
                yield name, view_data.view_of(data, stored)
            except Refusal as refusal:
                raise Refusal(f"in_memory.{name}: {refusal}", refusal.code) from refusal

    def _with_own_tensors(self, model: Model) -> Model:
        tensors, in_memory, ties = dict(model.tensors), dict(model.in_memory), dict(model.ties)
        for name, entry in self.tensors.items():
            if "tied_to" not in entry:
                tensors[name] = Tensor(
                    **{"dtype": self.config["dtype"], **entry, "shape": (*entry["shape"],)}
                )
            elif entry["tied_to"] in tensors:
                ties[name] = entry["tied_to"]
            else:
                raise Refusal(f"tensors.{name}: tied_to: no tensor above it is {entry['tied_to']!r}")
            stored = ties.get(name, name)
            in_memory[name] = Whole(tensors[stored].shape, tensors[stored].dtype, stored)
        return replace(model, tensors=tensors, in_memory=in_memory, ties=ties)


# What a recipe and a request say of a model besides its name and its config.
SPEC_KEYS = ("tensors", "in_memory", "conventions")
_added: list[Architecture] = []


def with_roles(model: Model, conventions: Callable[[], Conventions]) -> Model:
    """They are worked out on first use. `conventions` is asked only if they come from a family's names."""

    def roles() -> Roles:
        if architecture := _architecture_of(model.config) or _among(RELATIVES, model.config):
            return own_roles(model, architecture)
        return replace(family_roles(model, architectures()), conventions=conventions())

    return replace(model, roles=cache(roles))


def architectures() -> list[Architecture]:
    load_plugins()
    return [*ARCHITECTURES, *_added]


def add_architecture(architecture: Architecture) -> None:
    """Raises `InputError` if its name or its `model_type` is taken, or its table does not fit its configs."""
    kind = architecture.config.get("model_type")
    for other in (*ARCHITECTURES, *_added):
        if other.name == architecture.name or other.config["model_type"] == kind:
            raise InputError(f"{architecture.name}: its name or its model_type is that of {other.name}")
    for key in ("model_type", "architectures", "dtype"):
        if key not in architecture.config:
            raise InputError(f"{architecture.name}: its config has no {key}")
    for spec in _variants(architecture):
        try:
            listed(architecture, spec.config)
        except Refusal as refusal:
            raise InputError(f"{spec.name}: {refusal}") from refusal
    _added.append(architecture)
    builtin_models.cache_clear()


def describe(config: Config) -> Model:
    """The model of an architecture that has a table, at any size. Raises `Refusal`."""
    if architecture := _architecture_of(config):
        return with_roles(listed(architecture, config), Conventions)
    known = ", ".join(each.config["model_type"] for each in architectures())
    raise Refusal(f"model_type: {config.get('model_type')!r} is not one of {known}", "invalid_document")


@cache
def builtin_models() -> dict[str, ModelSpec]:
    return {spec.name: spec for architecture in architectures() for spec in _variants(architecture)}


def builtin_model(name: str) -> ModelSpec:
    if name not in builtin_models():
        hint = suggestion(name, builtin_models()) or "."
        raise InputError(f"there is no model {name!r}{hint} The models are {', '.join(builtin_models())}")
    return builtin_models()[name]


def models_named(name: str) -> list[ModelSpec]:
    """An architecture's name stands for all its variants."""
    for architecture in architectures():
        if architecture.name == name:
            return list(_variants(architecture))
    return [builtin_model(name)]


def has_table(config: Config) -> bool:
    """A table is of one class. Another, such as a classifier, has other tensors."""
    architecture, classes = _architecture_of(config), config.get("architectures")
    if not (architecture and isinstance(classes, list) and classes):
        return architecture is not None
    return str(classes[0]).lower() == str(architecture.config["architectures"][0]).lower()


def is_built_in(config: Config) -> bool:
    return _architecture_of(config) is not None


def _architecture_of(config: Config) -> Architecture | None:
    # A built-in one spares the search for plug-ins.
    return _among(ARCHITECTURES, config) or _among(architectures(), config)


def _among(some: Iterable[Architecture], config: Config) -> Architecture | None:
    return next((each for each in some if each.config["model_type"] == config.get("model_type")), None)


def _variants(architecture: Architecture) -> Iterator[ModelSpec]:
    variants = {"": {}, **architecture.variants, **architecture.settings, **architecture.large}
    for suffix, changes in variants.items():
        config = {
            key: value for key, value in {**architecture.config, **changes}.items() if value is not ABSENT
        }
        # Releases of transformers before 4.56 know only this spelling.
        config["torch_dtype"] = config["dtype"]
        yield ModelSpec(
            f"{architecture.name}-{suffix}".rstrip("-"),
            config,
            architecture.additions.get(suffix, {}),
            large=suffix in architecture.large,
            for_settings=suffix in architecture.settings,
        )
