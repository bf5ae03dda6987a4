"""The folder that `save_pretrained` writes and `from_pretrained` reads."""

from itertools import pairwise
from pathlib import Path
from typing import Any

from shardcheck.contract.errors import BadOutput, InputError, Refusal
from shardcheck.contract.files import read_whole, regular_file
from shardcheck.contract.text import load_json
from shardcheck.fixtures import adapter
from shardcheck.fixtures.saving import Found, Saved, read_arrays
from shardcheck.forms.conversion import Side
from shardcheck.kit.hf import hf_files
from shardcheck.models.adapter import PREFIX
from shardcheck.models.configs import CONFIG_FILE
from shardcheck.systems.hf.hub_names import ADAPTER_CONFIG
from shardcheck.systems.hf.loading import loading, misencoded
from shardcheck.tensors.dtypes import Array


def write(saved: Saved) -> dict[str, bytes]:
    items = [(name, array) for name, array in saved.whole.items() if not name.startswith(PREFIX)]
    count = saved.side.form.settings["files"]
    edges = [len(items) * number // count for number in range(count + 1)]
    files = hf_files([dict(items[a:b]) for a, b in pairwise(edges) if a < b])
    return {
        **files,
        **saved.side_files,
        **adapter.config_file(saved.side.model),
        **adapter.weights_file(saved.whole),
    }


def read(path: Path, side: Side) -> Found:
    if not path.is_dir():
        return Found(read_arrays(path))
    names = sorted(child.name for child in path.iterdir())
    try:
        config = _config(path) if CONFIG_FILE in names else None
        found = loading(names, config if isinstance(config, dict) else {}, lambda n: read_whole(path / n)[0])
        if found.fault:
            has = f"; there is {', '.join(names[:6])}" * (not found.entry)
            raise BadOutput(f"transformers cannot load the answer: {found.fault}{has}")
        tensors = _joined(path, found.weights)
    except (InputError, Refusal) as error:
        raise BadOutput(str(error)) from error
    if ADAPTER_CONFIG in names and not side.model.adapter:
        raise BadOutput(f"{path / ADAPTER_CONFIG}: makes transformers load an adapter on top of the model")
    more, adapter_config = adapter.read(path) if side.model.adapter else ({}, None)
    return Found(tensors | more, config=config, adapter_config=adapter_config)


def _config(path: Path) -> Any:
    if fault := misencoded(CONFIG_FILE, read_whole(path / CONFIG_FILE)[0]):
        raise BadOutput(f"transformers cannot read the answer: {fault}")
    return load_json(path / CONFIG_FILE)


def _joined(path: Path, files: list[str]) -> dict[str, Array]:
    """transformers takes every tensor in the files that an index lists, whatever it says of each."""
    tensors: dict[str, Array] = {}
    for file in files:
        regular_file(path / file)
        for name, array in read_arrays(path / file).items():
            if name in tensors and tensors[name].tobytes() != array.tobytes():
                raise BadOutput(f"{path / file}: another file holds different values of {name!r}")
            tensors[name] = array
    return tensors
