"""From a recipe to its cases."""

import copy
import difflib
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from shardcheck.authoring.draft import Draft, merged
from shardcheck.authoring.operations import DRAFTERS
from shardcheck.contract import schemas
from shardcheck.contract.errors import InputError
from shardcheck.contract.operations import REQUEST_FILE, SETTINGS
from shardcheck.contract.progress import counted
from shardcheck.contract.text import load_text, parse_toml
from shardcheck.corpus.case import Case, format_json
from shardcheck.corpus.features import derive_features


@dataclass(frozen=True)
class Recipe:
    # Validated, with `family` and `name` filled in.
    document: Mapping[str, Any]
    origin: str
    # As its author wrote it, comments included; None if it was made in Python.
    text: str | None = None

    @property
    def file_name(self) -> str:
        return f"{self.document['name']}.toml"


def load_recipe(path: Path) -> Recipe:
    text = load_text(path)
    name = re.sub(r"[^A-Za-z0-9._-]+", "-", path.stem).strip("-._") or "case"
    return replace(parse_recipe(parse_toml(text, str(path)), str(path), name), text=text)


def parse_recipe(document: Mapping[str, Any], origin: str = "recipe", name: str = "case") -> Recipe:
    complete = {"family": "custom", "name": name, "operation": "reshard", **document}
    if "purpose" not in complete and (misspelt := difflib.get_close_matches("purpose", complete, n=1)):
        raise InputError(f"{origin}: unknown key {misspelt[0]!r}; did you mean 'purpose'?")
    schemas.validate(complete, "recipe", origin)
    if isinstance(tensors := complete.get("tensors"), Mapping):
        _check_toml_slips(tensors, origin)
    return Recipe(complete, origin)


def _check_toml_slips(tensors: Mapping[str, Any], origin: str) -> None:
    """TOML reads two common slips as something else, of which the schema's complaint would be a riddle."""
    top_level = schemas.load("recipe")["properties"] | schemas.load("recipe-reshard")["properties"]
    for name, entry in tensors.items():
        if isinstance(entry, str | bool) and name in top_level:
            raise InputError(f"{origin}: {name} is inside [tensors]; move it above the first table")
        keys = list(entry) if isinstance(entry, Mapping) else []
        if keys and not any(difflib.get_close_matches(key, ["shape", "tied_to", "same_as"]) for key in keys):
            hint = f'or quotes if its name has dots, as in "{name}.{keys[0]}"'
            raise InputError(f"{origin}: tensors.{name}: needs a shape, {hint}")


def make_cases(recipe: Recipe) -> list[Case]:
    """For each variant, its valid case and then one invalid case for each defect."""
    each = counted([*variants(recipe)], "Making cases")
    cases = [case for variant in each for case in _variant_cases(recipe, variant)]
    for case_id, count in Counter(case.id for case in cases).items():
        if count > 1:
            raise InputError(
                f"{recipe.origin}: makes {case_id!r} twice; give each sweep and defect its own name"
            )
    return cases


def variants(recipe: Recipe) -> Iterator[dict[str, Any]]:
    """The recipe with each entry of its sweep laid over it."""
    base = {key: value for key, value in recipe.document.items() if key != "sweep"}
    if "sweep" not in recipe.document:
        yield base
    for entry in recipe.document.get("sweep", ()):
        variant = merged(base, {**entry, "name": f"{base['name']}-{entry['name']}"})
        schemas.validate(variant, "recipe", recipe.origin)
        yield {**variant, "family": base["family"]}


def _variant_cases(recipe: Recipe, variant: Mapping[str, Any]) -> Iterator[Case]:
    origin = f"{recipe.origin} ({variant['name']})" if "sweep" in recipe.document else recipe.origin
    operation = DRAFTERS[variant["operation"]]
    envelope = schemas.load("recipe")["properties"]
    body = {key: value for key, value in variant.items() if key not in envelope}
    schemas.validate(body, operation.SCHEMA, origin, other_keys=envelope)

    def draft(defect: Mapping[str, Any] | None) -> Draft:
        try:
            made: Draft = operation.draft(copy.deepcopy(body), defect)
        except InputError as error:
            raise InputError(f"{origin}: {error}") from error
        return made

    valid = draft(None)
    twin = Case(
        id=f"{variant['family']}/{variant['name']}",
        operation=variant["operation"],
        grade="values",
        purpose=variant["purpose"],
        features=derive_features(variant["operation"], valid.request, valid.files),
        inputs=_inputs(valid),
        tensors=valid.tensors,
        facts=valid.facts,
        profile=variant.get("profile"),
        recipe=recipe.file_name,
        deferred=valid.deferred,
    )
    yield twin
    for setting in variant.get("settings", ()):
        yield replace(
            twin,
            id=f"{twin.id}-{setting}",
            grade=SETTINGS,
            purpose=f"A change of {setting} is silently ignored or misread.",
            twin=twin.id,
            deferred={"setting": setting},
        )
    defects = variant.get("defect", [])
    for defect in defects if isinstance(defects, list) else [defects]:
        broken = draft({key: value for key, value in defect.items() if key not in ("name", "purpose")})
        if not broken.codes:
            raise InputError(f"{origin}: defect: {defect['kind']} leaves the input valid")
        yield replace(
            twin,
            id=f"{twin.id}-{defect.get('name', defect['kind'].replace('_', '-'))}",
            grade=broken.grade,
            purpose=defect.get("purpose", twin.purpose),
            inputs=_inputs(broken),
            tensors={},
            facts={},
            codes=tuple(sorted(broken.codes)),
            twin=twin.id,
            stage=broken.stage,
            deferred=broken.deferred,
        )


def _inputs(draft: Draft) -> dict[str, bytes]:
    return {**draft.files, REQUEST_FILE: format_json(draft.request)}
