"""The folder that `save_pretrained` writes and `from_pretrained` reads."""

from itertools import pairwise
from pathlib import Path

from shardcheck.contract.errors import BadOutput, InputError
from shardcheck.contract.text import load_json
from shardcheck.fixtures import adapter
from shardcheck.fixtures.saving import Found, Saved, read_arrays
from shardcheck.forms.conversion import Side
from shardcheck.kit.hf import hf_files
from shardcheck.models.adapter import PREFIX
from shardcheck.models.configs import CONFIG_FILE
from shardcheck.tensors.dtypes import Array

# In the order in which transformers looks for them.
_ENTRIES = (
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
)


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
    entry = next((path / name for name in _ENTRIES if (path / name).is_file()), None)
    if entry is None:
        has = ", ".join(sorted(child.name for child in path.iterdir())[:6])
        raise BadOutput(
            f"transformers would find no weights: it needs one of {', '.join(_ENTRIES)}; there is {has}"
        )
    try:
        config = load_json(path / CONFIG_FILE) if (path / CONFIG_FILE).exists() else None
        tensors = _indexed(entry) if entry.suffix == ".json" else read_arrays(entry)
    except InputError as error:
        raise BadOutput(str(error)) from error
    more, adapter_config = adapter.read(path) if side.model.adapter else ({}, None)
    return Found(tensors | more, config=config, adapter_config=adapter_config)


def _indexed(index: Path) -> dict[str, Array]:
    """transformers opens the files that the index lists, and takes every tensor in them."""
    document = load_json(index)
    listed = document.get("weight_map") if isinstance(document, dict) else None
    if not isinstance(listed, dict):
        raise BadOutput(f"{index}: has no weight_map")
    tensors: dict[str, Array] = {}
    for file in sorted({*map(str, listed.values())}):
        for name, array in read_arrays(index.parent / file).items():
            if tensors.setdefault(name, array).tobytes() != array.tobytes():
                raise BadOutput(f"{index}: two of its files hold different values of {name!r}")
    return tensors
