"""Are two checkpoints one model, whatever their forms? Is one the other with an adapter merged?"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from shardcheck.checkpoints.commands.diff.comparison import compare
from shardcheck.checkpoints.commands.diff.distances import Tolerance
from shardcheck.checkpoints.commands.diff.operands import Operand
from shardcheck.checkpoints.commands.digest import is_digest_file
from shardcheck.checkpoints.engine.workers import Workers
from shardcheck.checkpoints.models.configs import SIDE_FOLDER, ConfigFile, given_config, own_config
from shardcheck.checkpoints.models.copies import disagreements
from shardcheck.checkpoints.models.forms import gguf
from shardcheck.checkpoints.models.opening import StoredModel, open_by, open_model
from shardcheck.checkpoints.models.recognition import PLAIN_DTYPES
from shardcheck.checkpoints.parts.discovery import Part, Parts, open_parts
from shardcheck.checkpoints.parts.settings import Settings, settings_of
from shardcheck.checkpoints.storage.folders import locate
from shardcheck.checkpoints.tensors.checkpoint import Checkpoint
from shardcheck.checkpoints.tensors.inventory import Extras
from shardcheck.checkpoints.tensors.outputs import Output
from shardcheck.checkpoints.tensors.selection import Selection
from shardcheck.contract.configs import CONFIG_FILE
from shardcheck.contract.errors import InputError
from shardcheck.contract.files import naming
from shardcheck.contract.models.quantisation import QUANTIZATION_KEY

# The tensors themselves show these, so a config may leave them out.
_SHOWN_BY_TENSORS = (
    "head_dim",
    "num_key_value_heads",
    "attention_bias",
    "mlp_bias",
    "num_nextn_predict_layers",
)


def diff_as_model(
    paths: Sequence[str | Path],
    config: str | Path | None = None,
    tolerance: Tolerance | None = None,
    workers: Workers | None = None,
    selection: Selection | None = None,
    hashes: bool = True,
) -> dict[str, Any]:
    """What schemas/diff.schema.json describes, with `model`."""
    workers, selection = workers or Workers(), selection or Selection()
    parts, mains = zip(*(open_side(path, selection) for path in paths), strict=True)
    given = given_config(config) if config else None
    own = [own_config(main.source) for main in mains]
    a, b = sides = _open_models(mains, own, given)
    for mine, other in ((a, b), (b, a)):
        for head in mine.model.ties.keys() & other.model.tensors:
            mine.untie(head, mine.model.ties[head])
    tensors = [_comparable(a, b), _comparable(b, a)]
    faults = [_faults(side, selection, workers) for side in sides]
    operands = [
        Operand(path, _model_parts(each, settings), {}, converted)
        for path, each, settings, converted in zip(
            paths, parts, _config_settings(own, given), tensors, strict=True
        )
    ]
    result = compare(operands[0], operands[1], tolerance, workers, selection, hashes=hashes)
    _accept_same_values(result)
    result["model"] = {
        "a": _report(a, tensors[0], faults[0], selection),
        "b": _report(b, tensors[1], faults[1], selection),
        "lacking": [
            name
            for name, group in a.lacking.items()
            if name in b.lacking and not (group and b.lacking[name]) and name not in a.spare
            if selection.keeps(name)
        ],
    }
    findings = (result[key] for key in ("missing", "extra", "different", "different_values"))
    return result | {"equal": not any((*findings, *faults, result["model"]["lacking"]))}


def open_side(path: str | Path, selection: Selection) -> tuple[Parts, Checkpoint]:
    if is_digest_file(locate(path)):
        raise InputError(f"{path}: a digest has no weights to work with; give the checkpoint")
    parts = open_parts(path, selection)
    if parts.main is None:
        raise InputError(f"{path}: has no main weights; give one of its parts")
    return parts, parts.main


def _open_models(
    mains: Sequence[Checkpoint], own: Sequence[ConfigFile | None], given: ConfigFile | None
) -> list[StoredModel]:
    if not (shared := given or own[0] or own[1]):
        for main in (main for main in mains if main.format == "gguf"):
            with naming(main.source.path):
                values = gguf.config_of(main)
            return [open_model(each, values, f"the metadata of {main.source.path}") for each in mains]
        raise InputError(f"--as-model: neither side has a {CONFIG_FILE}; give one with --config")
    return [open_by(main, given or mine or shared, mine) for main, mine in zip(mains, own, strict=True)]


def _comparable(mine: StoredModel, other: StoredModel) -> dict[str, Output]:
    """A spare tensor is compared only if both sides have it."""
    theirs = other.tensors.keys() | other.unknown
    held = (mine.tensors | mine.unknown).items()
    return {name: output for name, output in held if name in theirs or name not in mine.spare}


def _faults(side: StoredModel, selection: Selection, workers: Workers) -> list[str]:
    lost = [f"{name} is missing" for name, of in side.lost_copies.items() if selection.keeps(of)]
    return [*side.chosen_clashes(selection), *lost, *disagreements(side.chosen_copies(selection), workers)]


def _config_settings(own: Sequence[ConfigFile | None], given: ConfigFile | None) -> list[Settings | None]:
    """What the two configs mean, if there are two. --config stands in for a side that has none."""
    first, second = (each or given for each in own)
    a, b = (each and settings_of(CONFIG_FILE, each.file) for each in (first, second))
    if not (a and b):
        return [None, None]
    method = f"{QUANTIZATION_KEY}.quant_method"
    is_requantised = a.values.get(method) != b.values.get(method)
    for key in a.values.keys() | b.values:
        name, is_lone = key.rpartition(".")[2], (key in a.values) != (key in b.values)
        is_storage = name == "dtype" or (is_requantised and key.startswith(QUANTIZATION_KEY))
        if is_storage or (is_lone and name in _SHOWN_BY_TENSORS):
            for side in (side for side in (a, b) if key in side.values):
                text = side.values.pop(key)
                # One line says that a side is quantised.
                if key == method or not key.startswith(QUANTIZATION_KEY):
                    side.remarks[key] = text
    return [a, b]


def _model_parts(parts: Parts, config: Settings | None) -> Parts:
    """Further weights and the config count. Other files only get a note, and training state is not read."""
    kept = Parts([], parts.ignored, parts.unread)
    for part in parts.found:
        is_side_copy = part.holds == "weights" and part.name == SIDE_FOLDER
        if not part.name:
            kept.found.append(replace(part, checkpoints=[replace(part.checkpoints[0], extras=Extras())]))
        elif part.holds in ("state", "copy") or is_side_copy:
            what = "training state" if part.holds == "state" else "a second copy of the weights"
            kept.unread.append(f"{part.name}, which is {what}")
        elif part.settings is None:
            kept.found.append(part)
        elif part.name.removeprefix(f"{SIDE_FOLDER}/") != CONFIG_FILE:
            kept.found.append(
                replace(part, settings=Settings({}, part.settings.values | part.settings.remarks))
            )
    if config:
        kept.found.append(Part(CONFIG_FILE, "settings", [CONFIG_FILE], f"{CONFIG_FILE}/", [], config))
    return kept


def _accept_same_values(result: dict[str, Any]) -> None:
    """A form may keep a tensor in a wider dtype, as ZeRO does."""
    same = {
        name
        for table in ("different", "tolerated")
        for name, entry in result[table].items()
        if entry["a"]["dtype"] in PLAIN_DTYPES and entry["b"]["dtype"] in PLAIN_DTYPES
        if "values" in entry and not entry["values"]["different"]
    }
    for table in ("different", "tolerated"):
        result[table] = {name: entry for name, entry in result[table].items() if name not in same}
    result["hints"] = [hint for hint in result["hints"] if hint["b"] not in same]
    result["same_values"] = sorted(same)


def _report(
    side: StoredModel, compared: Mapping[str, Output], faults: list[str], selection: Selection
) -> dict[str, Any]:
    spare = sorted((side.tensors.keys() | side.unknown) & side.spare - compared.keys())
    absent = sorted({group for group in side.lacking.values() if group})
    return {
        "form": side.form,
        "unknown": [name for name in side.unknown if name not in side.spare and selection.keeps(name)],
        "faults": faults,
        "left_aside": [
            *side.left_aside,
            *[f"tensors that only restate the config ({len(spare)}, such as {name})" for name in spare[:1]],
        ],
        "absent_groups": absent,
    }
