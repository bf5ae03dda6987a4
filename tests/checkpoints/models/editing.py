"""Changing a saved model in place."""

import json

from safetensors.torch import load_file, save_file

# As a value for `edit_config`, it removes the key.
GONE = object()


def edit_weights(folder, change, file="model.safetensors"):
    tensors = load_file(folder / file)
    change(tensors)
    save_file({name: tensor.clone() for name, tensor in tensors.items()}, folder / file)
    return folder


def edit_config(folder, **changes):
    path = folder / "config.json"
    config = json.loads(path.read_text()) | changes
    path.write_text(json.dumps({key: value for key, value in config.items() if value is not GONE}))
    return folder


def edit_json(path, change):
    document = json.loads(path.read_text())
    change(document)
    path.write_text(json.dumps(document))
