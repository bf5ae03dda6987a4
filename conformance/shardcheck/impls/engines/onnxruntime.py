"""ONNX Runtime runs an .onnx file, or a folder with one, whose graph takes `input_ids` and gives logits."""

import json
import runpy
import sys
from importlib.metadata import distribution, version
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import onnxruntime
from numpy.typing import ArrayLike

from shardcheck.contract.errors import Unsupported
from shardcheck.kit.models import ModelRequest

_DTYPES = {"tensor(float)": np.float32, "tensor(int64)": np.int64, "tensor(int32)": np.int32}


def logits(checkpoint: Path, token_ids: list[int]) -> ArrayLike:
    files = sorted(checkpoint.glob("*.onnx")) if checkpoint.is_dir() else [checkpoint]
    if len(files) != 1:
        raise ValueError(f"{checkpoint.name} holds {len(files)} .onnx files, and ONNX Runtime runs one")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(files[0], options, providers=["CPUExecutionProvider"])
    outputs = [each.name for each in session.get_outputs()]
    feed = {each.name: _input(each, token_ids, files[0].parent) for each in session.get_inputs()}
    return np.asarray(session.run(["logits" if "logits" in outputs else outputs[0]], feed)[0][0])


def _input(wanted: Any, token_ids: list[int], folder: Path) -> ArrayLike:
    count, dtype = len(token_ids), _DTYPES.get(wanted.type)
    known = {"input_ids": token_ids, "attention_mask": [1] * count, "position_ids": range(count)}
    if dtype and wanted.name in known:
        # M-RoPE has three positions for each token, which are equal in a text.
        return np.tile(np.array(known[wanted.name], dtype), (*wanted.shape[:-2], 1, 1))
    if dtype and wanted.name.startswith("past"):
        # A cache of no tokens, or a state of zeros.
        shape = [1, *(size if isinstance(size, int) else 0 for size in wanted.shape[1:])]
        if wanted.shape[-1] == "kv_cache_dim":
            # The model builder's graphs fill a buffer that has room for the tokens.
            decoder = json.loads((folder / "genai_config.json").read_bytes())["model"]["decoder"]
            shape[-2:] = count, decoder["head_size"]
        return np.zeros(shape, dtype)
    raise ValueError(f"the graph's input {wanted.name}, a {wanted.type}, is none that this engine can give")


class ModelBuilder:
    """`python -m onnxruntime_genai.models.builder`."""

    reads, engine = "hf", "onnxruntime"
    # For the kernel that applies RoPE inside attention, to all or half of a head.
    head_multiple = 32
    models = (
        *("ernie4_5", "gemma", "gemma2", "gemma3_text", "gemma4", "gemma4_unified", "gpt_oss"),
        *("granite", "hunyuan_v1_dense", "lfm2", "lfm2_moe", "llama", "mistral", "nemotron"),
        *("olmo", "phi", "phi3", "qwen2", "qwen3", "smollm3"),
    )

    def __init__(self) -> None:
        self.version = version("onnxruntime-genai")
        self._script = Path(str(distribution("onnxruntime-genai").locate_file("onnxruntime_genai/models")))
        # It imports its neighbours by their own names.
        sys.path.append(str(self._script))

    def convert_model(self, request: ModelRequest) -> Path:
        folder, script = request.output / "model", str(self._script / "builder.py")
        places = ["-i", request.checkpoint, "-o", folder, "-c", request.output / "cache"]
        try:
            with patch("sys.argv", [script, *map(str, places), "-p", "fp32", "-e", "cpu"]):
                runpy.run_path(script, run_name="__main__")
        except NotImplementedError as error:
            if str(error).endswith("model is not currently supported."):
                raise Unsupported("ONNX Runtime's model builder does not have this architecture") from error
            raise
        return folder
