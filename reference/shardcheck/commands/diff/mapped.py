"""Is B what a mapping makes of A?"""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from shardcheck.checkpoints.engine.workers import Workers
from shardcheck.checkpoints.storage.folders import locate
from shardcheck.checkpoints.storage.locations import Location
from shardcheck.checkpoints.tensors.checkpoint import Checkpoint
from shardcheck.checkpoints.tensors.inventory import Extras
from shardcheck.checkpoints.tensors.outputs import Output
from shardcheck.checkpoints.tensors.selection import Selection
from shardcheck.checkpoints.tensors.viewing import viewed
from shardcheck.commands.diff.comparison import compare
from shardcheck.commands.diff.distances import Tolerance
from shardcheck.commands.diff.functions import tolerate_rounding
from shardcheck.commands.diff.operands import Operand
from shardcheck.commands.digest import is_digest_file
from shardcheck.contract.errors import InputError, Refusal
from shardcheck.mappings.applying import apply
from shardcheck.mappings.files import load_mapping
from shardcheck.mappings.names import some_of
from shardcheck.mappings.weight_files import as_one_table, places_of_weights
from shardcheck.models.catalogue import has_table
from shardcheck.models.configs import CONFIG_FILE, Config
from shardcheck.opening.formats import collector_paused, collector_spared, open_checkpoint
from shardcheck.opening.models.configs import given_config, own_config
from shardcheck.opening.models.copies import disagreements
from shardcheck.opening.models.stored import open_by
from shardcheck.opening.parts.discovery import Part, Parts
from shardcheck.statements.operands import Clash
from shardcheck.tensors.views import Whole

_DEEPEST_FOLDER = 4


def diff_mapped(
    paths: tuple[str, str],
    folder: Path,
    workers: Workers,
    selection: Selection,
    tolerance: Tolerance | None = None,
    config: str | None = None,
    hashes: bool = True,
) -> dict[str, Any]:
    """What schemas/diff.schema.json describes. A's tensors have the names that the mapping gives them."""
    for path in (path for path in paths if is_digest_file(locate(path))):
        raise InputError(f"{path}: a digest has no weights to work with; give the checkpoint")
    source = open_checkpoint(paths[0])
    values, wholes, faults = _model(source, config, workers)
    if values is None and not folder.is_file():
        raise InputError(f"{paths[0]}: has no {CONFIG_FILE} to choose a mapping by; give one with --config")
    mapping = load_mapping(folder, values and values.get("model_type"))
    written = _written(paths[1])
    theirs = as_one_table(_tensors(place, each) for place, each in written.items())
    with collector_paused():
        mapped = apply(mapping, values, {name: Whole(*each.info, name) for name, each in wholes.items()})
        wanted, derived, absent = mapped.against({name: each.info for name, each in theirs.items()})
        try:
            ours = {name: viewed(name, view, wholes) for name, view in wanted.items()}
        except Clash as clash:
            raise Refusal(f"{mapping.origin}: {clash}", clash.code) from clash
    a = _operand(paths[0], [source], ours)
    b = _operand(paths[1], [*written.values()], {name: theirs[name] for name in theirs.keys() - {*derived}})
    with collector_spared():
        result = compare(a, b, tolerance, workers, selection, hashes=hashes)
    tolerate_rounding(result, wanted, a, b)
    result["faults"] += [
        *faults,
        *(f"B has no {name}, which the mapping adds" for name in absent if selection.keeps(name)),
    ]
    aside = (("left out by the mapping", mapped.left_out), ("derived by the converter", derived))
    result["unchecked"] += ["B's settings", *(f"{some_of(names)}, {why}" for why, names in aside if names)]
    return result | {"equal": not any(result[key] for key in ("missing", "extra", "different", "faults"))}


def _model(
    source: Checkpoint, config: str | None, workers: Workers
) -> tuple[Config | None, Mapping[str, Output], list[str]]:
    """Its config, its tensors under the names that transformers saves, and what is at fault within it."""
    own = own_config(source.source)
    chosen = given_config(config) if config else own
    if not chosen or not (source.format not in ("hf", "torch") or _can_describe(chosen.values)):
        return chosen and chosen.values, {name: source.whole(name) for name in source.tensors}, []
    stored = open_by(source, chosen, own)
    stored.undo_functions()
    if stored.model.schemes or stored.adapter:
        raise InputError(
            f"{source.source.path}: is quantised or has an adapter; a mapping is of plain weights"
        )
    if lacking := [name for name, group in stored.lacking.items() if not group and name not in stored.spare]:
        raise Refusal(
            f"{source.source.path}: lacks {some_of(lacking)}, which the config calls for", "missing_tensor"
        )
    unknown = {name: each for name, each in stored.unknown.items() if name not in stored.spare}
    faults = [*stored.clashes.values(), *disagreements(stored.copies, workers)]
    return chosen.values, stored.tensors | unknown, [f"A: {fault}" for fault in faults]


def _can_describe(config: Config) -> bool:
    if has_table(config) or not find_spec("transformers"):
        return has_table(config)
    from shardcheck.models.from_transformers import library

    return isinstance(kind := config.get("model_type"), str) and library.knows(kind)


def _written(path: str) -> dict[str, Checkpoint]:
    """As the suite reads an answer: each file by itself, under its path in the folder."""
    top = locate(path)
    places = places_of_weights(_files_in(top)) if top.kind() == "folder" else []
    # The reader of a whole folder also checks an index, or that no part of a split file is missing.
    is_indexed = places and any(name.endswith(".index.json") for name in top.names())
    if not places or is_indexed or all(place.endswith(".gguf") and "-of-" in place for place in places):
        return {"": open_checkpoint(path)}
    return {place: open_checkpoint(f"{path.rstrip('/')}/{place}") for place in places}


def _tensors(place: str, checkpoint: Checkpoint) -> dict[str, Output]:
    is_unnamed = place.endswith(".npy")
    return {place.removesuffix(".npy") if is_unnamed else n: checkpoint.whole(n) for n in checkpoint.tensors}


def _files_in(folder: Location, depth: int = 0) -> Iterator[str]:
    for name in folder.names():
        if (folder / name).kind() != "folder":
            yield name
        elif depth < _DEEPEST_FOLDER and not name.startswith("."):
            yield from (f"{name}/{inner}" for inner in _files_in(folder / name, depth + 1))


def _operand(path: str, checkpoints: list[Checkpoint], tensors: dict[str, Output]) -> Operand:
    bare = [replace(each, extras=Extras()) for each in checkpoints]
    return Operand(path, Parts([Part("", "weights", [], "", bare)]), {}, tensors)
