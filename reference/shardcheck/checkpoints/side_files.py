"""The files beside the weights."""

import re

from shardcheck.checkpoints.contents import Extras
from shardcheck.checkpoints.source import Source

# Weights that we did not read. A copy would contradict the new ones.
_OTHER_WEIGHTS = re.compile(
    r".*\.(safetensors|distcp|index\.json|h5|msgpack|onnx|onnx_data|ot|gguf|tflite|mlmodel|ckpt)"
    r"|(.*pytorch_model|adapter_model|openvino_model).*\.bin|consolidated.*\.pth|\.metadata"
    r"|.*rank[_-]?\d+.*\.pt",
    re.DOTALL,
)
_TOOL_FOLDERS = (".git", ".cache")


def collect_side_files(source: Source, extras: Extras) -> None:
    """Sort out whatever the reader did not open."""
    for name in source.names:
        path = source.root / name
        if name in source.files or name in _TOOL_FOLDERS:
            continue
        if path.is_dir():
            extras.left_behind.append(f"the folder {name!r}")
        elif _OTHER_WEIGHTS.fullmatch(name):
            extras.left_behind.append(f"the other weights in {name!r}")
        elif not path.is_file():
            extras.left_behind.append(f"{name!r}, which is not a regular file")
        else:
            extras.side_files[name] = source.file(name).whole
