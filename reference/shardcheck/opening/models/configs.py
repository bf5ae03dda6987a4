"""Finding the config.json of a checkpoint."""

from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from shardcheck.checkpoints.storage.files import SourceFile
from shardcheck.checkpoints.storage.folders import SourceFolder, locate
from shardcheck.checkpoints.storage.locations import Location
from shardcheck.contract.errors import Refusal
from shardcheck.models.adapter import PREFIX
from shardcheck.models.adapter_requests import PEFT_CONFIG_FILE
from shardcheck.models.configs import CONFIG_FILE, Config
from shardcheck.models.settings.comparison import Saved, compare
from shardcheck.opening.parts.roles import SECOND_COPY
from shardcheck.systems.hf.folders import series_of
from shardcheck.systems.hf.hub_names import MODEL_WEIGHTS
from shardcheck.systems.vllm.reader import REPLICA

# Where verl keeps the config and the tokenizer.
SIDE_FOLDER = "huggingface"
_PRETRAINED_WEIGHTS = (MODEL_WEIGHTS, "pytorch_model.bin")


class ConfigFile(NamedTuple):
    values: Config
    file: SourceFile


def given_config(path: str | Path) -> ConfigFile:
    """What --config names: the file, or a folder that has it."""
    place = locate(path)
    return _read(SourceFile(place / CONFIG_FILE if place.kind() == "folder" else place))


def own_config(source: SourceFolder) -> ConfigFile | None:
    """Each of vLLM's replicas loads by the one in its own folder, so those must agree with it."""
    folders = (source.root, source.path, source.path / SIDE_FOLDER) if source.is_folder else ()
    replicas = [source.root / name for name in source.matching(REPLICA.pattern) if source.is_folder]
    found = [*islice(_configs_in(folders), 1), *_configs_in(replicas)]
    for other in found[1:]:
        if compare(Saved(other.values), Saved(found[0].values)).different:
            raise Refusal(f"{other.file.path}: is not the same as {found[0].file.path}", "invalid_document")
    return next(iter(found), None)


def is_for_transformers(source: SourceFolder) -> bool:
    """Whether `from_pretrained` would take it, and so look for the model's own names in it."""
    has_weights = any(series_of(name) in _PRETRAINED_WEIGHTS for name in source.files)
    return source.is_folder and has_weights and CONFIG_FILE in source.names


def adapter_folder(source: SourceFolder) -> str | None:
    """Where its adapter's config lies: "" for the top, or else "adapter/" or the only such subfolder."""
    names = [name for name in source.names if source.is_folder and source.root == source.path]
    if PEFT_CONFIG_FILE in names:
        return ""
    folders = (name for name in names if "." not in name and not SECOND_COPY.fullmatch(name))
    found = [f"{name}/" for name in folders if (source.root / name / PEFT_CONFIG_FILE).kind() == "file"]
    return PREFIX if PREFIX in found else found[0] if len(found) == 1 else None


def _configs_in(folders: Iterable[Location]) -> Iterator[ConfigFile]:
    places = (folder / CONFIG_FILE for folder in folders if folder.kind() == "folder")
    return (_read(SourceFile(place)) for place in places if place.kind() == "file")


def _read(file: SourceFile) -> ConfigFile:
    if not isinstance(values := file.json(), dict):
        raise Refusal(f"{file.path}: must be a JSON object", "invalid_document")
    return ConfigFile(values, file)
