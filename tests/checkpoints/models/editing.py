"""Changing a saved model in place."""

import json

from safetensors.torch import load_file, save_file


def edit_weights(folder, change, file="model.safetensors"):
    tensors = load_file(folder / file)
    change(tensors)
    save_file({name: tensor.clone() for name, tensor in tensors.items()}, folder / file)
    return folder


def edit_config(folder, **changes):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))
    return folder
