"""The files beside the weights."""

import re

from shardcheck.checkpoints.storage.folders import SourceFolder
from shardcheck.checkpoints.tensors.inventory import Extras
from shardcheck.contract.text import printable

# accelerate saves its further models so. They are carried as they are.
SECOND_MODEL = re.compile(r"model_\d+\.safetensors|pytorch_model_\d+\.bin")
# Weights that we did not read. A copy would contradict the new ones.
_OTHER_WEIGHTS = re.compile(
    r".*\.(safetensors|distcp|index(\..+)?\.json|h5|msgpack|onnx|onnx_data|ot|gguf|tflite|mlmodel|ckpt)"
    r"|(.*pytorch_model|adapter_model|openvino_model).*\.bin|consolidated.*\.pth|\.metadata"
    r"|.*rank[_-]?\d+.*\.pt",
    re.DOTALL,
)
_TOOL_FOLDERS = (".git", ".cache")


def collect_side_files(source: SourceFolder, extras: Extras, aside: list[str]) -> None:
    """Sort out whatever the reader did not open. `aside` are the names that it was not shown."""
    opened = {key.partition("/")[0] for key in source.files}
    for name in sorted({*source.names, *aside}):
        if name in opened or name in _TOOL_FOLDERS:
            continue
        if (kind := (source.root / name).kind()) == "folder":
            extras.left_behind.append(f"the folder {name!r}")
        elif _OTHER_WEIGHTS.fullmatch(name) and not SECOND_MODEL.fullmatch(name):
            extras.left_behind.append(f"the other weights in {name!r}")
        elif kind != "file":
            extras.left_behind.append(f"{name!r}, which is not a regular file")
        elif re.search("[\ud800-\udfff]", name):
            extras.left_behind.append(f"the file '{printable(name)}', whose name is not UTF-8")
        else:
            extras.side_files[name] = source.file(name).whole
