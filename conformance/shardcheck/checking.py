"""`shardcheck.check`, for users' own tests."""

import inspect
import json
import os
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from shardcheck.authoring.recipes import make_cases, parse_recipe
from shardcheck.authoring.sweeps.choosing import model_cases
from shardcheck.authoring.sweeps.probing import engine_cases
from shardcheck.contract.errors import InputError, Refusal
from shardcheck.contract.files import reader_of
from shardcheck.contract.operations import LOGITS_OPERATION
from shardcheck.contract.text import clean, inert, load_toml, parse_toml
from shardcheck.corpus.case import Case
from shardcheck.corpus.discovery import load_corpus
from shardcheck.corpus.features.opt_in import OPT_IN, STANDARD
from shardcheck.forms.form import Form
from shardcheck.judge.models.mapped import NO_MAPPING
from shardcheck.mappings.files import check_mappings
from shardcheck.models.catalogue import ModelSpec
from shardcheck.models.from_transformers import specs_for
from shardcheck.runner import loading
from shardcheck.runner.clients import Client, InProcess, Limits
from shardcheck.runner.declarations import refuse_unused
from shardcheck.runner.engines import EngineRunner, connect_engine, with_engine
from shardcheck.runner.forms import EVERY_FORM
from shardcheck.runner.mappings import Lesson, lessons, narrow_cases
from shardcheck.runner.running import Runner
from shardcheck.tensors.tensorfile import read_header

File = str | os.PathLike[str]


@contextmanager
def _inert_errors() -> Iterator[None]:
    try:
        yield
    except InputError as error:
        # pytest would print each error in the chain.
        error.args = (inert(str(error), keep="\n"),)
        raise error from None


def check(
    function: Callable[..., Any],
    recipe: Mapping[str, Any] | File | None = None,
    *,
    tensors: Mapping[str, Any] | File | None = None,
    sizes: Mapping[int, int] | None = None,
    output_dtype: str | None = None,
    exact_codes: bool = False,
    model: Mapping[str, Any] | File | None = None,
    reads: str | None = None,
    writes: str | None = None,
    distributed: bool = False,
    drops: str | Sequence[str] | None = None,
    engine: str | Callable[[Path, list[int]], Any] | None = None,
    mapping: File | None = None,
    write_mapping: File | None = None,
) -> None:
    """Raise `AssertionError`, with a diagnosis, unless `function(request)` passes every case of the recipe.

    `recipe` is a dict, TOML text or the path of a TOML file. `tensors`, a state dict or a safetensors file,
    gives it names, shapes and dtypes, never values. `sizes` replaces dimensions, as in `{4096: 8}`.
    `output_dtype` says that the function casts every floating-point tensor to that dtype.

    In place of a recipe, `reads` and `writes` name two forms, for valid cases of `convert_model`.
    `model` is then what `--impl-model` takes, or a config as a dict; by default, every built-in model.
    With `distributed`, the function runs on each rank of a gloo group.
    With `drops="mtp"`, it may leave out the layers for multi-token prediction.
    In place of `writes`, `engine` judges by logits: it is such a function, or what `--impl-engine` takes.
    So does `mapping`, a folder of mappings that answers are held to. `write_mapping` learns and writes those.
    """
    __tracebackhide__ = True
    if isinstance(function, type) or not callable(function):
        raise TypeError(f"check() first takes a function, such as MyLoader().reshard, not {function!r:.60}")
    if mapping or write_mapping:
        if writes not in (None, "any") or (mapping and write_mapping):
            raise TypeError("check() takes one of mapping= and write_mapping=, in place of writes=")
        writes = "any"
    with _inert_errors():
        if mapping:
            check_mappings(Path(mapping))
        if recipe is not None and (model, reads, writes) == (None, None, None):
            cases = _recipe_cases(recipe, tensors, sizes)
        elif reads and engine and writes in (None, "any") and (recipe, tensors, sizes) == (None, None, None):
            cases = engine_cases(
                load_corpus().cases.values(),
                Form.parse(reads),
                _specs(model, Form.parse(reads), Form.parse("any")),
            )
        elif reads and writes and not engine and (recipe, tensors, sizes) == (None, None, None):
            cases = _model_cases(model, Form.parse(reads), Form.parse(writes))
        else:
            raise TypeError(
                "check() takes either a recipe, or reads= and writes= (or engine=) and perhaps model="
            )
    # The call asks for its cases, so it has opted in to their features. Only an engine gives logits.
    features = (STANDARD, *sorted(OPT_IN - {LOGITS_OPERATION}))
    declared = {"output_dtype": output_dtype, "drops": drops, "features": features}
    offer = partial(_offering, {case.operation for case in cases}, declared)
    client = _on_ranks(function, offer) if distributed else InProcess(offer(function), debug=not engine)
    with closing(client), ExitStack() as cleanup:
        twins = {case.id: case for case in cases if not case.twin}
        refuse_unused(client.greeting)
        runner = Runner(client, twins, exact_codes)
        if engine:
            client.greeting = with_engine(client.greeting, "engine=")
            runner = EngineRunner(client, cleanup.enter_context(closing(_engine(engine))), twins, exact_codes)
        if reads and writes == "any":
            # Probes are in this form too.
            client.greeting = replace(client.greeting, reads=(reads,))
        if mapping:
            runner.mapping = Path(mapping)
            cases += narrow_cases([*cases], runner.mapping, client.greeting)
        outcomes = {case.id.partition("/")[2]: runner.run(case) for case in cases}
        if write_mapping and not any(outcome.failed for outcome in outcomes.values()):
            verdicts = {
                case.id: outcome.verdict for case, outcome in zip(cases, outcomes.values(), strict=True)
            }
            _write([*lessons(runner, cases, verdicts)], Path(write_mapping))
            return
    # A case that was asked for by name and then declined has shown nothing, so it fails too.
    is_swept = recipe is None and any(outcome.verdict == "pass" for outcome in outcomes.values())
    fine: tuple[str, ...] = ("pass", "unsupported") if is_swept else ("pass",)
    # Such a case only says that its twin failed.
    fine += ("unproven",) * bool(engine or write_mapping)
    failures = [f"{name}: {o.verdict}: {o.message}" for name, o in outcomes.items() if o.verdict not in fine]
    if failures:
        more = [f"and {len(failures) - 3} more"] * (len(failures) > 3)
        if any(outcome.message.startswith(NO_MAPPING) for outcome in outcomes.values()):
            more.append(
                "to pin what it does, call check() once with write_mapping=DIR, and then with mapping=DIR"
            )
        raise AssertionError(inert("\n\n".join(failures[:3] + more), keep="\n"))


def _write(learnt: list[Lesson], folder: Path) -> None:
    __tracebackhide__ = True
    for lesson in learnt:
        if lesson.text:
            folder.mkdir(parents=True, exist_ok=True)
            lesson.file_in(folder).write_text(lesson.text, encoding="utf-8")
    reasons = [f"no mapping for {lesson.model_type}: {lesson.reason}" for lesson in learnt if not lesson.text]
    if reasons or not learnt:
        raise AssertionError(inert("\n".join(reasons) or "no mapping: it declined every case", keep="\n"))


def _engine(engine: str | Callable[[Path, list[int]], Any]) -> Client:
    if isinstance(engine, str):
        return connect_engine(engine, Limits())
    if isinstance(engine, type) or not callable(engine):
        raise TypeError(
            f"engine= takes a name or a function, logits(checkpoint, token_ids), not {engine!r:.60}"
        )
    return InProcess(SimpleNamespace(logits=engine))


def _offering(operations: set[str], declared: Mapping[str, object], function: object) -> object:
    methods = dict.fromkeys(operations, function)
    forms = EVERY_FORM if "convert_model" in operations else None
    return SimpleNamespace(name="the function", **declared, reads=forms, writes=forms, **methods)


def _on_ranks(function: Callable[..., Any], offer: Callable[[object], object]) -> Client:
    from shardcheck.runner.ranks.client import OnRanks

    if not inspect.isfunction(function) or function.__globals__.get(function.__name__) is not function:
        raise TypeError("distributed=True needs a function at the top level of a file, for ranks to import")
    spec = f"{function.__globals__.get('__file__')}:{function.__name__}"
    return OnRanks(
        spec, offer(function), Limits.timeout, Limits.startup, Limits.max_ranks, partial(_load, offer)
    )


def _load(offer: Callable[[object], object], spec: str) -> object:
    return offer(loading.load(spec))


def _model_cases(model: Mapping[str, Any] | File | None, reads: Form, writes: Form) -> list[Case]:
    return [
        case for case in model_cases((), reads, writes, _specs(model, reads, writes))[1] if not case.codes
    ]


def _specs(model: Mapping[str, Any] | File | None, reads: Form, writes: Form) -> list[ModelSpec]:
    models = [] if model is None else [_as_json(model) if isinstance(model, Mapping) else os.fspath(model)]
    return specs_for(models, [writes.name], "quant" in reads.extras | writes.extras)


def _recipe_cases(
    recipe: Mapping[str, Any] | File,
    tensors: Mapping[str, Any] | File | None,
    sizes: Mapping[int, int] | None,
) -> list[Case]:
    if not isinstance(tensors, Mapping | str | os.PathLike | None):
        raise TypeError(f"tensors= takes a state_dict() or a file, not a {type(tensors).__name__}")
    document, origin = _document(recipe)
    own = document.get("tensors", {})
    if isinstance(own, str | os.PathLike | Mapping) and (own or tensors is not None):
        described = dict(_described(tensors or {})) | dict(_described(own))
        document["tensors"] = {name: _resized(spec, sizes or {}) for name, spec in described.items()}
        for size in sizes or ():
            if not any(size in _shape(spec) for spec in described.values()):
                warnings.warn(f"sizes: no tensor has a dimension of {size}", stacklevel=3)
    elif sizes or tensors is not None:
        raise TypeError("sizes= and tensors= are only for a recipe of tensors")
    return make_cases(parse_recipe(_as_json({"purpose": "A check.", "name": "check", **document}), origin))


def _as_json(document: Mapping[str, Any]) -> Any:
    """As a file would hold it: tuples are lists, integer keys are text, and a torch dtype is its name."""
    return json.loads(json.dumps(dict(document), default=lambda value: str(value).removeprefix("torch.")))


def _document(recipe: Mapping[str, Any] | File) -> tuple[dict[str, Any], str]:
    if isinstance(recipe, Mapping):
        return dict(recipe), "recipe"
    if isinstance(recipe, str) and "=" in recipe and not recipe.endswith(".toml"):
        return parse_toml(clean(recipe.encode()).decode(), "recipe"), "recipe"
    return load_toml(Path(recipe)), str(recipe)


def _described(tensors: Mapping[str, Any] | File) -> Iterator[tuple[str, Any]]:
    """Entries for a recipe's `tensors`. Tensors that are one tensor in a state dict are tied."""
    if not isinstance(tensors, Mapping):
        yield from _header(Path(tensors)).items()
        return
    first_names: dict[object, str] = {}
    for name, value in tensors.items():
        if not hasattr(value, "dtype"):
            yield name, value
            continue
        shape, dtype = tuple(value.shape), str(value.dtype).removeprefix("torch.")
        address = value.data_ptr() if hasattr(value, "data_ptr") else 0
        first = first_names.setdefault((address, shape, dtype, value.stride()), name) if address else name
        yield name, {"shape": shape, "dtype": dtype} if first == name else {"tied_to": first}


def _header(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            header = read_header(reader_of(file), path.stat().st_size, path, whole=False)
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}") from error
    except Refusal as refusal:
        raise InputError(f"{path}: has no safetensors header") from refusal
    return {name: {"shape": each.shape, "dtype": each.dtype} for name, each in header.tensors.items()}


def _shape(spec: Any) -> list[Any]:
    """Empty for an entry that has none. The recipe's schema objects to a malformed one."""
    shape = spec.get("shape") if isinstance(spec, Mapping) else spec
    return list(shape) if isinstance(shape, list | tuple) else []


def _resized(spec: Any, sizes: Mapping[int, int]) -> Any:
    if not (shape := [sizes.get(size, size) for size in _shape(spec)]):
        return spec
    return {**spec, "shape": shape} if isinstance(spec, Mapping) else shape
