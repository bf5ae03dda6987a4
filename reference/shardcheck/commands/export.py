"""Writing the model that a checkpoint holds as transformers loads it."""

import warnings
from pathlib import Path

from shardcheck.checkpoints.engine.folder_plan import Ties
from shardcheck.checkpoints.engine.workers import Workers
from shardcheck.checkpoints.storage.files import Blob, SourceFile
from shardcheck.checkpoints.storage.locations import Location
from shardcheck.checkpoints.storage.memory import HeldFile
from shardcheck.checkpoints.tensors.checkpoint import Checkpoint
from shardcheck.checkpoints.tensors.inventory import Extras
from shardcheck.checkpoints.tensors.outputs import Output
from shardcheck.checkpoints.tensors.selection import Selection
from shardcheck.commands.export_config import config_for
from shardcheck.commands.reshard import Reshard
from shardcheck.contract.errors import InputError, Refusal
from shardcheck.models.accessories import files as accessories
from shardcheck.models.adapter import PREFIX
from shardcheck.models.adapter_requests import PEFT_CONFIG_FILE
from shardcheck.models.configs import CONFIG_FILE
from shardcheck.models.quantisation import QUANTIZATION_KEY
from shardcheck.opening.models.configs import SIDE_FOLDER, ConfigFile, adapter_folder, own_config
from shardcheck.opening.models.copies import disagreements
from shardcheck.opening.models.stored import StoredModel, open_alone
from shardcheck.systems.hf.layout import mtp_copies
from shardcheck.systems.hf.loading import misencoded
from shardcheck.systems.hf.writer import lay_out_wholes
from shardcheck.tensors.dtypes import itemsize
from shardcheck.tensors.views import first_name


def plan_export(checkpoint: Checkpoint, config: str | Path | None, selection: Selection) -> Reshard:
    """Refuses whatever would make the folder another model than the source."""
    origin, own = checkpoint.source.path, own_config(checkpoint.source)
    stored, chosen = open_alone(checkpoint, config)
    _check_whole(stored, selection)
    for phrase in stored.unchecked:
        warnings.warn(f"{origin}: not compared with the config: its {phrase}", stacklevel=1)
    tensors = {
        n: each
        for n, each in (stored.tensors | _mtp_copies(stored) | stored.activation_scales()).items()
        if selection.keeps(n)
    }
    if not tensors:
        raise InputError(f"{origin}: no tensor is left to write")
    files = {name: blob for name, blob in _accessories(own, chosen).items() if not selection.ignores(name)}
    files[CONFIG_FILE] = config_for(stored, chosen)
    adapter = {n.removeprefix(PREFIX): each for n, each in stored.adapter.items() if selection.keeps(n)}
    if adapter:
        files[PEFT_CONFIG_FILE] = _adapter_config(checkpoint)
    copies = stored.chosen_copies(selection)
    selection.check_used()

    def check_copies(workers: Workers) -> Ties:
        for fault in workers.ranks.first(lambda: disagreements(copies, workers)):
            raise Refusal(f"{origin}: {fault}", "replica_mismatch")
        return {}

    # Widest dtype first keeps every tensor aligned.
    ordered = dict(sorted((tensors | adapter).items(), key=lambda item: -itemsize(item[1].info.dtype)))
    of_adapter = [name for name in ordered if name in adapter]
    folder, extras = lay_out_wholes(ordered, Extras(side_files=files), of_adapter), checkpoint.extras
    carried = {f"the folder {name.partition('/')[0]!r}" for name in files}
    if (
        own
        and (beside := own.file.path.parent).name == SIDE_FOLDER
        and {*beside.names()} <= {n.partition("/")[0] for n in files}
    ):
        carried.add(f"the folder {SIDE_FOLDER!r}")
    folder.left_behind += [
        *(f"the tensor {name!r}" for name in (*stored.tensors, *stored.unknown) if name not in tensors),
        *(f"the tensor {name!r}" for name in stored.adapter if name.removeprefix(PREFIX) not in adapter),
        *stored.left_aside,
        *[f"entries that are not tensors ({len(extras.entries)})"] * bool(extras.entries),
        *(f"the file {name!r}" for name in extras.side_files if name not in files),
        *(what for what in extras.left_behind if what not in carried),
    ]
    return Reshard(
        checkpoint, "hf", folder, {"tensors": len(ordered), "source_form": stored.form}, check_copies
    )


def _check_whole(stored: StoredModel, selection: Selection) -> None:
    origin = stored.checkpoint.source.path
    if not stored.model.schemes:
        # The export's config leaves out a quantisation that no weight has.
        stored.clashes.pop(QUANTIZATION_KEY, None)
    for clash in stored.chosen_clashes(selection):
        raise Refusal(f"{origin}: {clash}", "invalid_document")
    stored.undo_functions()
    if stored.checkpoint.format == "gguf" and stored.model.schemes:
        name, scheme = next(iter(stored.model.schemes.items()))
        raise InputError(f"{origin}: {name} is {scheme.kind}, which a folder of safetensors cannot hold")
    if lacking := [name for name, group in stored.lacking.items() if not group and selection.keeps(name)]:
        raise Refusal(f"{origin}: lacks all or part of {_some(lacking)}", "missing_tensor")
    if unknown := [name for name in stored.unknown if name not in stored.spare and selection.keeps(name)]:
        hint = "if the model is right without, leave that out with --ignore"
        raise Refusal(f"{origin}: the config has no place for {_some(unknown)}; {hint}", "invalid_document")


def _adapter_config(checkpoint: Checkpoint) -> Blob:
    source = checkpoint.source
    if (folder := adapter_folder(source)) is None:
        hint = f"put PEFT's in the folder, or write the base alone with --ignore '{PREFIX}*'"
        raise Refusal(f"{source.path}: holds an adapter, and no {PEFT_CONFIG_FILE}; {hint}", "missing_file")
    return SourceFile(
        (source.root / folder.removesuffix("/") if folder else source.root) / PEFT_CONFIG_FILE
    ).whole


def _some(names: list[str]) -> str:
    return names[0] + f" and {len(names) - 1} more" * (len(names) > 1)


def _mtp_copies(stored: StoredModel) -> dict[str, Output]:
    """Engines that run an MTP layer may look for them, so a source that has them keeps them."""
    return {
        name: stored.tensors[first_name(view)]
        for name, view in mtp_copies(stored.model)
        if name in stored.checkpoint.tensors and first_name(view) in stored.tensors
    }


def _beside(config: Location) -> dict[str, Blob]:
    """All that transformers loads beside a config, as it can read it."""
    places = {name: config.parent / name for name in config.parent.names()}
    for folder in (
        name for name in accessories.FOLDERS if name in places and places[name].kind() == "folder"
    ):
        places |= {f"{folder}/{name}": places[folder] / name for name in places[folder].names()}
    found = {}
    for name, place in places.items():
        if accessories.ANY.fullmatch(name) or accessories.CODE.fullmatch(name):
            file = SourceFile(place)
            is_misencoded = misencoded(name, file.read(0, min(file.size, 4)))
            found[name] = (HeldFile(place, file.text()) if is_misencoded else file).whole
    return found


def _accessories(own: ConfigFile | None, chosen: ConfigFile) -> dict[str, Blob]:
    """Each kind comes from one folder, since a mix of two tokenizers' files is neither."""
    first, second = _beside(chosen.file.path), _beside(own.file.path) if own else {}
    for kind in (accessories.TOKENIZER, accessories.TEMPLATES, accessories.PROCESSOR):
        # A template may lie in the tokenizer's config, and a file of its own would replace that.
        if any(map(kind.fullmatch, first)) or (kind is accessories.TEMPLATES and _has_template(first)):
            second = {name: blob for name, blob in second.items() if not kind.fullmatch(name)}
    return second | first


def _has_template(files: dict[str, Blob]) -> bool:
    blob = files.get(accessories.TOKENIZER_CONFIG)
    return bool(blob and "chat_template" in blob.file.json())
