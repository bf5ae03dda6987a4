"""A converted adapter is judged by what it adds to each tensor of the base, wherever it puts the scale."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from shardcheck.contract.errors import Refusal
from shardcheck.corpus.case import Case
from shardcheck.judge.answers.files import read_output_file
from shardcheck.judge.outcome import WrongAnswer
from shardcheck.models.adapter_requests import CONVERTED_FILE
from shardcheck.tensors.dtypes import Array

_ALPHA = "adapter.lora.alpha"


def read(case: Case, output: Path, facts: Mapping[str, Any]) -> dict[str, Array]:
    # Importing gguf is slow, and most runs never need it.
    from shardcheck.tensors import gguffile

    try:
        metadata, tensors = gguffile.decode(read_output_file(output, CONVERTED_FILE), CONVERTED_FILE)
    except Refusal as refusal:
        raise WrongAnswer(str(refusal)) from refusal
    architecture = case.request["base"].get("architecture", "llama")
    wanted = {"general.type": "adapter", "general.architecture": architecture, "adapter.type": "lora"}
    for key, value in wanted.items():
        if metadata.get(key) != value:
            raise WrongAnswer(f"{CONVERTED_FILE}: {key} is {metadata.get(key)!r}, not {value!r}")
    alpha = metadata.get(_ALPHA, np.float32(0))
    if not isinstance(alpha, np.float32):
        raise WrongAnswer(f"{CONVERTED_FILE}: {_ALPHA} is {alpha!r}, not a FLOAT32")
    names = {key.rpartition(".")[0] for key in tensors}
    if odd := tensors.keys() ^ {f"{name}.lora_{part}" for name in names for part in "ab"}:
        listed = ", ".join(map(repr, sorted(odd)[:4]))
        raise WrongAnswer(f"{CONVERTED_FILE}: its tensors are not pairs of .lora_a and .lora_b; see {listed}")
    return {name: _delta(name, tensors, float(alpha)) for name in names}


def _delta(name: str, tensors: Mapping[str, Array], alpha: float) -> Array:
    a, b = tensors[f"{name}.lora_a"], tensors[f"{name}.lora_b"]
    is_embedding = name == "token_embd.weight"
    if not all("float" in matrix.dtype.name and matrix.ndim == 2 and matrix.size for matrix in (a, b)):
        raise WrongAnswer(f"{CONVERTED_FILE}: {name!r}: lora_a and lora_b must be float matrices")
    rank = b.shape[1]
    if a.shape[is_embedding] != rank:
        shapes = f"lora_a {list(a.shape)} and lora_b {list(b.shape)}"
        raise WrongAnswer(f"{CONVERTED_FILE}: {name!r}: {shapes} do not have one rank")
    with np.errstate(all="ignore"):
        a, b = a.astype(np.float64), b.astype(np.float64)
        product = a @ b.T if is_embedding else b @ a
        # Adding zero makes -0.0 into 0.0: the two have the same effect.
        delta: Array = ((alpha / rank if alpha else 1) * product).astype(np.float32) + np.float32(0)
    return delta
