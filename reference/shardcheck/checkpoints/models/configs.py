"""Finding the config.json of a checkpoint."""

from pathlib import Path
from typing import NamedTuple

from shardcheck.checkpoints.storage.files import SourceFile
from shardcheck.checkpoints.storage.folders import SourceFolder, locate
from shardcheck.contract.configs import CONFIG_FILE, Config
from shardcheck.contract.errors import Refusal

# Where verl keeps the config and the tokenizer.
SIDE_FOLDER = "huggingface"


class ConfigFile(NamedTuple):
    values: Config
    file: SourceFile


def given_config(path: str | Path) -> ConfigFile:
    """What --config names: the file, or a folder that has it."""
    place = locate(path)
    return _read(SourceFile(place / CONFIG_FILE if place.kind() == "folder" else place))


def own_config(source: SourceFolder) -> ConfigFile | None:
    folders = (source.root, source.path, source.path / SIDE_FOLDER) if source.is_folder else ()
    places = (folder / CONFIG_FILE for folder in folders if folder.kind() == "folder")
    return next((_read(SourceFile(place)) for place in places if place.kind() == "file"), None)


def _read(file: SourceFile) -> ConfigFile:
    if not isinstance(values := file.json(), dict):
        raise Refusal(f"{file.path}: must be a JSON object", "invalid_document")
    return ConfigFile(values, file)
