"""The folder that PEFT saves, inside a model's."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from shardcheck.containers.saving import read_arrays
from shardcheck.contract import tensorfile
from shardcheck.contract.adapters import PEFT_CONFIG_FILE, PEFT_WEIGHTS_FILE
from shardcheck.contract.dtypes import Array
from shardcheck.contract.errors import BadOutput, InputError
from shardcheck.contract.models.adapter import FOLDER, PREFIX
from shardcheck.contract.models.model import Model
from shardcheck.contract.text import load_json


def config_file(model: Model) -> dict[str, bytes]:
    """Empty if the model has no adapter."""
    if not model.adapter:
        return {}
    return {PREFIX + PEFT_CONFIG_FILE: json.dumps(model.adapter.config, indent=2).encode() + b"\n"}


def weights_file(tensors: Mapping[str, Array]) -> dict[str, bytes]:
    own = {name.removeprefix(PREFIX): array for name, array in tensors.items() if name.startswith(PREFIX)}
    return {PREFIX + PEFT_WEIGHTS_FILE: tensorfile.encode(own)} if own else {}


def read(path: Path) -> tuple[dict[str, Array], Any]:
    """Its tensors and its config. PEFT is told where to look, so the subfolder may have another name."""
    folders = [file.parent for file in path.glob(f"*/{PEFT_CONFIG_FILE}")]
    if len(folders) != 1 and path / FOLDER not in folders:
        raise BadOutput(f"{path / FOLDER}: has no {PEFT_CONFIG_FILE}")
    folder = folders[0] if len(folders) == 1 else path / FOLDER
    files = [file for file in (folder / PEFT_WEIGHTS_FILE, folder / "adapter_model.bin") if file.is_file()]
    if not files:
        raise BadOutput(f"{folder}: has no {PEFT_WEIGHTS_FILE}")
    try:
        config = load_json(folder / PEFT_CONFIG_FILE)
    except InputError as error:
        raise BadOutput(str(error)) from error
    return {PREFIX + name: array for name, array in read_arrays(files[0]).items()}, config
