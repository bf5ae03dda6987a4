"""Are two checkpoints one model, whatever their forms? Is one the other with an adapter merged?"""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from shardcheck.checkpoints.engine.workers import Workers
from shardcheck.checkpoints.storage.folders import locate
from shardcheck.checkpoints.tensors.checkpoint import Checkpoint
from shardcheck.checkpoints.tensors.outputs import Output
from shardcheck.checkpoints.tensors.selection import Selection
from shardcheck.commands.diff.casts import allow_dtype, apply_cast, dtype_named
from shardcheck.commands.diff.comparison import compare
from shardcheck.commands.diff.configs import model_settings, unchecked_settings
from shardcheck.commands.diff.distances import Tolerance
from shardcheck.commands.diff.functions import apply_functions, tolerate_rounding
from shardcheck.commands.diff.held_adapters import align_adapters
from shardcheck.commands.diff.model_parts import model_parts, only_noted
from shardcheck.commands.diff.mtp import set_mtp_aside
from shardcheck.commands.diff.operands import Operand
from shardcheck.commands.diff.part_findings import some
from shardcheck.commands.digest import is_digest_file
from shardcheck.compare.name_patterns import folded
from shardcheck.contract.errors import InputError, Refusal
from shardcheck.contract.files import naming
from shardcheck.models.configs import CONFIG_FILE
from shardcheck.opening.formats import collector_spared
from shardcheck.opening.models.configs import ConfigFile, given_config, own_config
from shardcheck.opening.models.copies import disagreements
from shardcheck.opening.models.quantisers import quantisation_of
from shardcheck.opening.models.recognition import PLAIN_DTYPES
from shardcheck.opening.models.stored import StoredModel, open_by, open_model
from shardcheck.opening.parts.discovery import Parts, open_parts
from shardcheck.opening.parts.settings import Settings


def diff_models(
    paths: Sequence[str | Path],
    workers: Workers,
    selection: Selection,
    tolerance: Tolerance | None = None,
    as_model: bool = True,
    config: str | Path | None = None,
    adapters: Sequence[tuple[Path, float]] = (),
    hashes: bool = True,
    drops: Sequence[str] = (),
    base: str | None = None,
    cast: str | None = None,
) -> dict[str, Any]:
    """What schemas/diff.schema.json describes. Without `as_model`, tensors keep their stored names.

    Each of the `adapters` comes with its weight in the mix.
    """
    cast = dtype_named(cast) if cast else None
    parts, mains = zip(*(_open(path, selection) for path in paths), strict=True)
    given, own = given_config(config) if config else None, [own_config(main.source) for main in mains]
    # A quantised side's stored tensors say nothing until they are read as a model.
    as_model |= bool(adapters) and any(map(_is_quantised, mains, own))
    sides = _open_models(mains, own, given) if as_model else None
    if sides and cast:
        sides[0].undo_functions()
    unchecked = align_adapters(sides, parts) if sides else []
    if sides:
        tensors = [_comparable(*sides), _comparable(*sides[::-1])]
    else:
        tensors = [{name: main.whole(name) for name in main.tensors} for main in mains]
    applied = apply_functions(sides, tensors) if sides else {}
    unchecked += set_mtp_aside(sides, tensors, own, "mtp" in drops) if sides else []
    unchecked += [f"{a}'s {', '.join(one.passed)}" for a, one in zip("AB", parts, strict=True) if one.passed]
    unchecked += _passed_over(*sides) if sides else []
    recast = apply_cast(cast, tensors, sides, own[0] or given or own[1], unchecked) if cast else set()
    configs = model_settings(mains, sides, own, given)
    if cast:
        allow_dtype(cast, configs)
    if adapters:
        # This imports torch.
        from shardcheck.commands.diff.merged_adapter import compare_with_adapters

        by_values, has_grown = compare_with_adapters(
            adapters, tensors, sides, own, configs, unchecked, selection, workers
        )
        selection = selection.without("tokenizer") if has_grown else selection
    elif sides and base:
        from shardcheck.commands.diff.quantised import against_base, compare_quantised

        sources = against_base(_open_base(base, sides, given or own[0] or own[1]))
        by_values = compare_quantised(sides, tensors, unchecked, selection, workers, sources)
    elif sides and any(side.may_be_quantised for side in sides):
        from shardcheck.commands.diff.quantised import compare_quantised

        by_values = compare_quantised(sides, tensors, unchecked, selection, workers)
    else:
        by_values = {}
    model = _report(*sides, configs, selection, workers) if sides else None
    a, b = (
        Operand(path, model_parts(each, settings), {}, rest)
        for path, each, settings, rest in zip(paths, parts, configs, tensors, strict=True)
    )

    def may_widen(name: str, dtypes: set[str]) -> bool:
        """A form may keep a tensor in a wider dtype, as ZeRO does."""
        return name not in recast and dtypes <= {*PLAIN_DTYPES}

    with collector_spared():
        result = compare(a, b, tolerance, workers, selection, hashes=hashes, by_values=may_widen)
    tolerate_rounding(result, applied, a, b)
    result["unchecked"] += unchecked + only_noted(*parts) + (unchecked_settings(sides, own) if sides else [])
    exact = {n for n, each in by_values.items() if not (adapters or each["beyond"] or each["max_absolute"])}
    result["same_values"] = sorted({*result.get("same_values", ()), *exact})
    result["by_values"] = {name: entry for name, entry in by_values.items() if name not in exact}
    findings = [result[key] for key in ("missing", "extra", "different", "different_values", "faults")]
    findings += [entry["beyond"] for entry in by_values.values()]
    if model:
        result["model"] = model
        findings += [model["lacking"], model["a"]["faults"], model["b"]["faults"]]
    return result | {"equal": not any(findings)} | ({"after_cast": cast} if cast else {})


def reconsidered(
    plain: dict[str, Any], paths: Sequence[str | Path], workers: Workers, selection: Selection, hashes: bool
) -> dict[str, Any]:
    """The result of a plain diff, unless only names or dtypes differ and transformers loads one model."""
    counted = (
        part["status"] == "different" or part["holds"] in ("weights", "copy")
        for part in plain["parts"].values()
    )
    changed = (entry.get("values", {}).get("different", 1) for entry in plain["different"].values())
    if plain["different_values"] or plain["faults"] or any(counted) or any(changed):
        return plain
    with suppress(InputError, Refusal):
        parts, mains = zip(*(_open(path, selection) for path in paths), strict=True)
        own = [own_config(main.source) for main in mains]
        if all(own) and all(each.loading.get("") == "" for each in parts):
            a, b = _open_models(mains, own, None)
            # Only then is it worth reading the weights again.
            if not any(map(selection.keeps, _comparable(a, b).keys() ^ _comparable(b, a).keys())):
                result = diff_models(paths, workers, selection, hashes=hashes)
                return result | {"as_loaded": True} if result["equal"] else plain
    return plain


def open_sides(paths: Sequence[str | Path]) -> tuple[StoredModel, StoredModel]:
    mains = [_open(path, Selection())[1] for path in paths]
    return _open_models(mains, [own_config(main.source) for main in mains], None)


def _is_quantised(main: Checkpoint, config: ConfigFile | None) -> bool:
    return main.format == "gguf" or bool(quantisation_of(main, config))


def _open_base(path: str, sides: tuple[StoredModel, StoredModel], config: ConfigFile | None) -> StoredModel:
    if not sides[1].model.schemes:
        raise InputError("--base: B is not quantised, so --as-model compares it with A bit for bit")
    main = _open(path, Selection())[1]
    if chosen := (own := own_config(main.source)) or config:
        base = open_by(main, chosen, own, sides[0].described)
    else:
        base = open_model(main, sides[0].described.config, "A's metadata")
    for head in base.model.ties.keys() & sides[0].model.tensors:
        base.untie(head, base.model.ties[head])
    shapes = [{(name, each.shape) for name, each in side.model.tensors.items()} for side in (base, sides[0])]
    if 2 * len(shapes[0] & shapes[1]) < len(shapes[1]):
        raise InputError(f"--base: {path} has other tensors or sizes than A, so A was not tuned from it")
    return base


def _open(path: str | Path, selection: Selection) -> tuple[Parts, Checkpoint]:
    if is_digest_file(locate(path)):
        raise InputError(f"{path}: a digest has no weights to work with; give the checkpoint")
    parts = open_parts(path, selection, is_model=True)
    if parts.main is None:
        raise InputError(f"{path}: has no main weights; give one of its parts")
    return parts, parts.main


def _open_models(
    mains: Sequence[Checkpoint], own: Sequence[ConfigFile | None], given: ConfigFile | None
) -> tuple[StoredModel, StoredModel]:
    if shared := given or own[0] or own[1]:
        a = open_by(mains[0], given or own[0] or shared, own[0])
        b = open_by(mains[1], given or own[1] or shared, own[1], a.described)
    elif file := next((main for main in mains if main.format == "gguf"), None):
        from shardcheck.systems.gguf import settings as gguf

        with naming(file.source.path):
            values = gguf.config_of(file)
        a, b = (open_model(main, values, f"the metadata of {file.source.path}") for main in mains)
    else:
        raise InputError(f"--as-model: neither side has a {CONFIG_FILE}; give one with --config")
    for mine, other in ((a, b), (b, a)):
        for head in mine.model.ties.keys() & other.model.tensors:
            mine.untie(head, mine.model.ties[head])
    return a, b


def _comparable(mine: StoredModel, other: StoredModel) -> dict[str, Output]:
    """A spare tensor is compared only if both sides have it."""
    theirs = other.tensors.keys() | other.unknown
    held = (mine.tensors | mine.adapter | mine.unknown).items()
    excused = mine.spare | {*other.unstored}
    return {name: output for name, output in held if name in theirs or name not in excused}


def _passed_over(a: StoredModel, b: StoredModel) -> list[str]:
    """Another class or engine may read these. A quantiser's records and RoPE's tables are no loss."""
    phrases = []
    for letter, side, other in (("A", a, b), ("B", b, a)):
        names = [n for n in side.unmatched(other) if n in side.model.tensors or side.model.is_unread(n)]
        if patterns := [each.text for each in folded(n for n in names if n not in side.model.schemes)]:
            phrases.append(f"{some(sorted(patterns))} (only in {letter}; transformers does without)")
    return phrases


def _report(
    a: StoredModel, b: StoredModel, configs: Sequence[Settings | None], selection: Selection, workers: Workers
) -> dict[str, Any]:
    def of_side(side: StoredModel, other: StoredModel, config: Settings | None) -> dict[str, Any]:
        lost = [f"{name} is missing" for name, of in side.lost_copies.items() if selection.keeps(of)]
        unequal = disagreements(side.chosen_copies(selection), workers)
        if side.model.schemes and config and config.remarks.get("dtype") == '"float16"':
            from shardcheck.commands.diff.quantised import beyond_float16

            unequal += beyond_float16(side, other, selection, workers)
        spare = side.unmatched(other)
        restating = [
            f"tensors that no weight depends on ({len(spare)}, such as {name})" for name in spare[:1]
        ]
        return {
            "form": side.form,
            "unknown": [name for name in side.unknown if name not in side.spare and selection.keeps(name)],
            "faults": [*side.chosen_clashes(selection), *side.misnamed(selection), *lost, *unequal],
            "left_aside": [*side.left_aside, *restating],
            "absent_groups": sorted({group for group in side.lacking.values() if group}),
        }

    lacking = [n for n, group in a.lacking.items() if n in b.lacking and not (group and b.lacking[n])]
    return {
        "a": of_side(a, b, configs[0]),
        "b": of_side(b, a, configs[1]),
        "lacking": [
            name for name in lacking if name not in a.spare | {*a.unstored} and selection.keeps(name)
        ],
    }
