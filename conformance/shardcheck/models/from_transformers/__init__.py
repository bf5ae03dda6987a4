"""The user's own model: its config made tiny, and its tensors as transformers has them."""

import re
from collections.abc import Collection, Iterable
from dataclasses import replace
from importlib.util import find_spec
from itertools import chain, count
from pathlib import Path
from typing import Any

from shardcheck.contract.errors import InputError, Refusal
from shardcheck.contract.text import load_json
from shardcheck.models.catalogue import ModelSpec, builtin_models, models_named
from shardcheck.models.configs import CONFIG_FILE, Config

_HUB_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*")


def specs_for(models: Iterable[str | Config], targets: Collection[str]) -> list[ModelSpec]:
    """Each of `models` is built in, a folder, a config.json, a hub id or a config. Raises `InputError`.

    `targets` are the names of the forms that they are to be converted to.
    """
    # The judge of `any` needs every element to be unique.
    dtype = "float32" if "any" in targets else None
    specs: dict[str, ModelSpec] = {}
    for model in models:
        if isinstance(model, str):
            found = _named(model, dtype)
        else:
            found = [own_model(dict(model), f"own-{model.get('model_type')}", "model", dtype)]
        for spec in found:
            names = chain([spec.name], (f"{spec.name}-{number}" for number in count(2)))
            # Two folders may have one name.
            renamed = (replace(spec, name=name) for name in names)
            unique = next(one for one in renamed if specs.get(one.name, one) == one)
            specs[unique.name] = unique
    return [*specs.values()]


def _named(name: str, dtype: str | None) -> list[ModelSpec]:
    try:
        return models_named(name)
    except InputError as error:
        path = Path(name).expanduser()
        if not path.exists() and len(path.parts) == 1 and path.suffix != ".json":
            raise InputError(f"{error}; or give a folder, a config.json or a hub id, OWNER/NAME") from error
    _need_transformers(name)
    if not path.exists() and _HUB_ID.fullmatch(name) and path.suffix != ".json":
        file = _from_hub(name)
    else:
        file = path / CONFIG_FILE if path.is_dir() else path
        path = file.absolute().parent.resolve() if file.name == CONFIG_FILE else file.with_suffix("")
    return [own_model(load_json(file), path.name, name, dtype)]


def own_model(config: Any, name: str, origin: str, dtype: str | None = None) -> ModelSpec:
    """Raises an `InputError` that starts with `origin`."""
    _need_transformers(origin)
    from shardcheck.models.from_transformers.specifying import specify

    if not isinstance(config, dict):
        raise InputError(f"{origin}: a config is a JSON object")
    slug = re.sub(r"[^A-Za-z0-9._-]+", "-", name).strip("-._") or "model"
    stated: Config = config | ({"dtype": dtype} if dtype else {})
    try:
        return specify(f"own-{slug}" if slug in builtin_models() else slug, stated)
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
