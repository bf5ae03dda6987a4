"""The user's own model: its config made tiny, and its tensors as transformers has them."""

import re
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import replace
from importlib.util import find_spec
from itertools import chain, count
from pathlib import Path
from typing import Any

from shardcheck.contract.errors import InputError, Refusal
from shardcheck.contract.progress import counted
from shardcheck.contract.text import load_json, suggestion
from shardcheck.models.catalogue import ModelSpec, builtin_models, models_named
from shardcheck.models.configs import CONFIG_FILE, Config
from shardcheck.models.from_transformers.legacy import with_legacy_keys
from shardcheck.models.from_transformers.needs import USUAL, Needs

ALL = "all"
_HUB_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*")


def specs_for(
    models: Iterable[str | Config], targets: Collection[str], quantised: bool = False, head_step: int = 0
) -> list[ModelSpec]:
    """Each of `models` is built in, a model type, `all`, a folder, a config.json, a hub id or a config.

    `targets` are the names of the forms that they are to be converted to. Raises `InputError`.
    """
    # The judge of `any` needs every element to be unique.
    needs = Needs("float32" if "any" in targets else None, quantised, head_step)
    specs: dict[str, ModelSpec] = {}
    for model in models:
        if isinstance(model, str):
            found = _named(model, needs)
        else:
            found = [own_model(dict(model), f"own-{model.get('model_type')}", "model", needs)]
        for spec in found:
            names = chain([spec.name], (f"{spec.name}-{number}" for number in count(2)))
            # Two folders may have one name.
            renamed = (replace(spec, name=name) for name in names)
            unique = next(one for one in renamed if specs.get(one.name, one) == one)
            specs[unique.name] = unique
    return [*specs.values()]


def _named(name: str, needs: Needs) -> list[ModelSpec]:
    if name == ALL:
        return _every_model(needs)
    try:
        return [_refitted(spec, needs) for spec in models_named(name)[: 1 if needs.head_step else None]]
    except InputError as error:
        path = Path(name).expanduser()
        if not path.exists() and len(path.parts) == 1 and path.suffix != ".json":
            return [_of_type(name, needs, error)]
    _need_transformers(name)
    if not path.exists() and _HUB_ID.fullmatch(name) and path.suffix != ".json":
        file = _from_hub(name)
    else:
        file = path / CONFIG_FILE if path.is_dir() else path
        path = file.absolute().parent.resolve() if file.name == CONFIG_FILE else file.with_suffix("")
    if file.exists() and not file.is_file():
        raise InputError(f"{file}: is not a regular file")
    return [own_model(load_json(file), path.name, name, needs)]


def _refitted(spec: ModelSpec, needs: Needs) -> ModelSpec:
    """A built-in model's heads are too small for some kernels, so its model type stands in."""
    if not needs.head_step:
        return spec
    _need_transformers(spec.name)
    return _default_model(spec.config["model_type"], needs)


def _every_model(needs: Needs) -> list[ModelSpec]:
    _need_transformers(ALL)
    from shardcheck.models.from_transformers.model_types import causal_types

    specs: list[ModelSpec] = []
    for kind in counted(causal_types(), "Making models tiny"):
        with suppress(InputError):
            spec = builtin_models().get(kind)
            is_built_in = spec and spec.config["model_type"] == kind
            spec = _refitted(spec, needs) if spec and is_built_in else _default_model(kind, needs)
            # Some types are other names for one that is in the list too.
            if spec.config["model_type"] == kind or spec.config["model_type"] not in causal_types():
                specs.append(spec)
    return specs


def _of_type(name: str, needs: Needs, unknown: InputError) -> ModelSpec:
    others = "a folder, a config.json, a hub id (OWNER/NAME), a transformers model_type or all"
    if not find_spec("transformers"):
        raise InputError(f"{unknown}; or give {others}, which need pip install 'shardcheck[models]'")
    from shardcheck.models.from_transformers.model_types import causal_types, is_model_type

    if not is_model_type(name):
        hint = suggestion(name, causal_types())
        raise InputError(f"{unknown}; or give {others}{hint if hint not in str(unknown) else ''}")
    return _default_model(name, needs)


def _default_model(model_type: str, needs: Needs) -> ModelSpec:
    from shardcheck.models.from_transformers.model_types import default_config

    # The target `any` is mostly for engines, where time goes by the layer.
    needs = needs._replace(layers=2) if needs.dtype else needs
    try:
        spec = own_model(default_config(model_type), model_type, model_type, needs)
    except Refusal as refusal:
        raise InputError(f"{model_type}: {refusal}") from refusal
    return replace(spec, config=with_legacy_keys(spec.config))


def own_model(config: Any, name: str, origin: str, needs: Needs = USUAL) -> ModelSpec:
    """Raises an `InputError` that starts with `origin`."""
    _need_transformers(origin)
    from shardcheck.models.from_transformers.specifying import specify

    if not isinstance(config, dict):
        raise InputError(f"{origin}: a config is a JSON object")
    slug = re.sub(r"[^A-Za-z0-9._-]+", "-", name).strip("-._") or "model"
    stated: Config = config | ({"dtype": needs.dtype} if needs.dtype else {})
    try:
        return specify(f"own-{slug}" if slug in builtin_models() else slug, stated, needs)
    except Refusal as refusal:
        raise InputError(f"{origin}: {refusal}") from refusal


def _need_transformers(origin: str) -> None:
    if not find_spec("transformers"):
        raise InputError(
            f"{origin}: a model of your own needs transformers: pip install 'shardcheck[models]'"
        )


def _from_hub(repository: str) -> Path:
    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download(repository, CONFIG_FILE))
    except Exception as error:
        reason = str(error).strip().partition("\n")[0]
        raise InputError(
            f"{repository}: is no folder, and the hub gave no {CONFIG_FILE}: {reason}"
        ) from error
