"""The model cases that a converter gets: the frozen ones that fit, and new ones for models that have none."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from shardcheck.authoring.recipes import make_cases, parse_recipe
from shardcheck.authoring.sweeps.sweeping import settings_sweep, sweep, worth_sweeping
from shardcheck.authoring.sweeps.training import is_out_of_place
from shardcheck.contract.errors import InputError
from shardcheck.corpus.case import Case
from shardcheck.forms.conversion import OPERATION, misfit, spec_of
from shardcheck.forms.form import Form
from shardcheck.models.architectures import ARCHITECTURES
from shardcheck.models.catalogue import ModelSpec, builtin_models

# With the invalid cases, that makes about 100.
_VALID_CASES = 80
# Few converters get the cases with these features, so they take the place of no other.
_BESIDES = frozenset({"sleep", "interrupted"})


def model_cases(
    frozen: Iterable[Case], reads: Form, writes: Form, specs: Sequence[ModelSpec] = ()
) -> tuple[list[Case], list[Case]]:
    """Those of `frozen` that fit, and those that were made. With no `specs`, of every built-in model.

    Raises an `InputError` that says why, if there would be none, or none for a model of the user's own.
    """
    wanted = {spec.name: spec for spec in specs}
    fitting = (c for c in frozen if c.operation == OPERATION and not misfit(c.request, [reads], [writes]))
    chosen = [case for case in fitting if not case.needs_engine and (not specs or _is_of(case, wanted))]
    chosen = [case for case in chosen if _BESIDES.isdisjoint(case.features)]
    covered = {case.request["model_name"] for case in chosen}
    rest = [spec for spec in specs or builtin_models().values() if spec.name not in covered]
    # Elsewhere the answer is learnt or computed, and so small a value would show nothing.
    is_copied = writes.name != "any" and not reads.extras and not writes.extras
    keys: dict[str, Any] = {"underflow": True} if is_copied else {}
    of_settings = settings_sweep(rest, reads, writes, **keys)
    # A large model is used if nothing else is left.
    rest = worth_sweeping(rest, writes if "quant" in writes.extras else reads) or (
        [] if chosen or of_settings else rest
    )
    if writes.name == "any":
        rest = [*map(_in_float32, rest)]
    room = _VALID_CASES - sum(not case.codes for case in chosen)
    each = max(1, room // max(1, len(rest)))
    if not specs and "vllm" in (reads.name, writes.name):
        # A loader that names no models was written for language models, which carry no tower.
        towers = {each.config["model_type"] for each in ARCHITECTURES if each.carried}
        rest = [spec for spec in rest if spec.config["model_type"] not in towers]
    entries, misfits = sweep(rest, reads, writes, each, **keys)
    own = [
        name for name in misfits if builtin_models().get(name) != wanted.get(name, builtin_models().get(name))
    ]
    if own or not (chosen or entries or of_settings):
        name = (own or [*misfits])[0]
        raise InputError(f"there is no case from {reads} to {writes}: for the model {name}, {misfits[name]}")
    # Only now, so that the other cases keep their names.
    usual = [entry for entry in entries if not is_out_of_place(entry["model"], reads, writes)]
    entries = (usual or ([] if chosen else entries)) + of_settings
    narrow = {spec.name: spec for spec in specs if spec.config.get("dtype") == "bfloat16"}
    if is_copied and narrow.keys().isdisjoint(entry["model"] for entry in entries):
        # float16 holds every value of a frozen case, so those alone would pass a trip through it.
        stored = [spec for name, spec in narrow.items() if name in covered]
        entries += sweep(stored[:1], reads, writes, each=1, defects_every=0, **keys)[0]
    return chosen, made_cases(reads, writes, entries)


def made_cases(reads: Form, writes: Form, entries: Sequence[dict[str, Any]]) -> list[Case]:
    document = {
        "operation": OPERATION,
        "family": "swept",
        "name": f"{reads.name}-to-{writes.name}",
        "purpose": f"Converts a whole model from {reads} to {writes}.",
        "sweep": entries,
    }
    return make_cases(parse_recipe(document, "the sweep")) if entries else []


def _in_float32(spec: ModelSpec) -> ModelSpec:
    """Under the target `any`, elements must be unique. A model of the user's own already is float32."""
    if spec.config["dtype"] == "float32":
        return spec
    return replace(spec, config={**spec.config, "dtype": "float32", "torch_dtype": "float32"})


def _is_of(case: Case, wanted: dict[str, ModelSpec]) -> bool:
    name = case.request["model_name"]
    return name in wanted and spec_of(case.request) == wanted[name]
