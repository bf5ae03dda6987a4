"""The files beside the weights."""

import re

from shardcheck.checkpoints.storage.folders import SourceFolder
from shardcheck.checkpoints.tensors.inventory import Extras

# Weights that we did not read. A copy would contradict the new ones.
_OTHER_WEIGHTS = re.compile(
    r".*\.(safetensors|distcp|index\.json|h5|msgpack|onnx|onnx_data|ot|gguf|tflite|mlmodel|ckpt)"
    r"|(.*pytorch_model|adapter_model|openvino_model).*\.bin|consolidated.*\.pth|\.metadata"
    r"|.*rank[_-]?\d+.*\.pt",
    re.DOTALL,
)
_TOOL_FOLDERS = (".git", ".cache")


def collect_side_files(source: SourceFolder, extras: Extras) -> None:
    """Sort out whatever the reader did not open."""
    for name in source.names:
        if name in source.files or name in _TOOL_FOLDERS:
            continue
        if (kind := (source.root / name).kind()) == "folder":
            extras.left_behind.append(f"the folder {name!r}")
        elif _OTHER_WEIGHTS.fullmatch(name):
            extras.left_behind.append(f"the other weights in {name!r}")
        elif kind != "file":
            extras.left_behind.append(f"{name!r}, which is not a regular file")
        else:
            extras.side_files[name] = source.file(name).whole
