"""Puts what two configs mean in place of what they spell, as values and notes for `diff`."""

import json
import sys
from bisect import bisect_left
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from shardcheck.checkpoints.tensors.checkpoint import Checkpoint
from shardcheck.checkpoints.tensors.selection import Selection
from shardcheck.contract.files import naming
from shardcheck.models.configs import CONFIG_FILE
from shardcheck.models.quantisation import QUANTIZATION_KEY
from shardcheck.models.settings.comparison import Comparison, Saved, compare
from shardcheck.opening.models.configs import ConfigFile, is_for_transformers

if TYPE_CHECKING:
    # It brings in every architecture and form, which a plain diff does without.
    from shardcheck.opening.models.stored import StoredModel
from shardcheck.opening.parts.settings import Settings, settings_of, shortened


def settle_configs(a: dict[str, Any], b: dict[str, Any], selection: Selection, may_cast: bool) -> None:
    """Changes both surveys. A digest from before they held their configs is compared as it is spelled."""
    # Of two parts that get one name, the one that has the prefix is meant.
    first, second = (
        {selection.stripped(name): name for name in sorted(each.get("parts", ()), key=len)} for each in (a, b)
    )
    names = sorted(a["tensors"]), sorted(b["tensors"])
    for key in (key for key in first.keys() & second if key.rpartition("/")[2] == CONFIG_FILE):
        sides = (a, first[key]), (b, second[key])
        if all("config" in document["parts"][name] for document, name in sides):
            with naming(key):
                comparison = compare(
                    _surveyed(*sides[0], names[0]), _surveyed(*sides[1], names[1]), may_cast=may_cast
                )
            for (document, name), settings in zip(sides, _settings(comparison), strict=True):
                _replace(document, name, settings)
        elif may_cast:
            for document, name in sides:
                if f"{name}/dtype" in document["values"]:
                    dtype = document["values"].pop(f"{name}/dtype")
                    document.setdefault("remarks", {})[f"{name}/dtype"] = dtype


def model_settings(
    mains: Sequence[Checkpoint],
    models: Sequence["StoredModel"] | None,
    own: Sequence[ConfigFile | None],
    given: ConfigFile | None,
) -> list[Settings | None]:
    """A side that has no config is taken to have that of --config, or else the other's."""
    if not (shared := given or own[0] or own[1]):
        return [None, None]
    saved, remarks = [], []
    for main, model, file in zip(mains, models or (None, None), own, strict=True):
        config = (file or shared).values
        if not (file or given):
            config = {key: value for key, value in config.items() if key not in ("dtype", "torch_dtype")}
        has_mtp = bool(model and model.holds("mtp"))
        is_loaded = bool(file) and is_for_transformers(main.source)
        saved.append(Saved(config, _cast_dtypes(main, model), is_loaded, has_mtp))
        spelled = settings_of(CONFIG_FILE, (file or shared).file)
        remarks.append(spelled.remarks if spelled else {})
    with naming(CONFIG_FILE):
        pair = _settings(compare(saved[0], saved[1], as_model=True))
    return [Settings(each.values, more | each.remarks) for each, more in zip(pair, remarks, strict=True)]


def unchecked_settings(sides: Sequence["StoredModel"], own: Sequence[ConfigFile | None]) -> list[str]:
    """Phrases for the verdict's line."""
    phrases = []
    for letter, side, other, file in zip("AB", sides, sides[::-1], own, strict=True):
        if side.activation_scales().keys() - other.unknown.keys():
            phrases.append(f"{letter}'s scales of activations")
        phrases += [f"{letter}'s {phrase}" for phrase in side.unchecked]
        main = side.checkpoint
        if main.format == "gguf":
            from shardcheck.systems.gguf import settings as gguf

            phrases += (
                [f"{letter}'s {', '.join(keys)}"]
                if (keys := gguf.unknown_keys(main, side.model.config))
                else []
            )
        elif not file:
            phrases.append(f"the settings that {letter} does not state, as it has no {CONFIG_FILE}")
    return phrases


def _cast_dtypes(main: Checkpoint, stored: "StoredModel | None") -> list[str]:
    if stored is None:
        return [main.tensors[name].info.dtype for name in sorted(main.tensors)]
    return stored.cast_dtypes()


def _surveyed(document: Mapping[str, Any], name: str, names: Sequence[str]) -> Saved:
    """`names` are those of all its tensors, in order."""
    folder = name.removesuffix(CONFIG_FILE)
    inside = names[bisect_left(names, folder) : bisect_left(names, folder + chr(sys.maxunicode))]
    tensors = (document["tensors"][key] for key in inside)
    dtypes = [each["dtype"] if isinstance(each, dict) else each[1].info.dtype for each in tensors]
    return Saved(json.loads(document["parts"][name]["config"]), dtypes)


def _settings(comparison: Comparison) -> list[Settings]:
    notes = {*comparison.notes}
    # One line says that a side is quantised.
    shown = {key for key in notes if not key.startswith(QUANTIZATION_KEY) or key.endswith(".quant_method")}
    return [
        Settings(
            {key or '""': shortened(text) for key, text in texts.items() if key not in notes},
            {key: shortened(text) for key, text in texts.items() if key in shown},
        )
        for texts in (comparison.a, comparison.b)
    ]


def _replace(document: dict[str, Any], name: str, settings: Settings) -> None:
    part, values = document["parts"][name], document.setdefault("values", {})
    remarks = document.setdefault("remarks", {})
    for old in part["names"]:
        values.pop(old, None)
    new = {f"{name}/{key}": text for key, text in settings.values.items() if f"{name}/{key}" not in remarks}
    notes = {f"{name}/{key}": text for key, text in settings.remarks.items()}
    values |= new
    remarks |= notes
    part["names"] = [*{old: None for old in part["names"] if old in remarks} | new | notes]
