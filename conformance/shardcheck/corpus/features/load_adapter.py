"""Derives the features of a `load_adapter` case."""

import json
from collections.abc import Mapping
from typing import Any

from shardcheck.corpus.features.layouts import dtype_features
from shardcheck.models.adapter_requests import PEFT_CONFIG_FILE, PEFT_WEIGHTS_FILE
from shardcheck.tensors import tensorfile
from shardcheck.tensors.dtypes import Array

VOCABULARY = {
    "peft": "An adapter to load from a PEFT folder",
    "gguf": "An adapter to load from a GGUF file",
    "artifact": "An embedding and an adapter to load from files that carry their own manifests",
    "conditioning": "Conditioning states to load with such a pair",
    "lora_embedding": "An adapter on an embedding",
    "rslora": "A rank-stabilised scale",
    "lora_patterns": "Ranks or alphas by pattern",
    "dora": "DoRA's magnitude vectors",
    "saved_tensors": "An adapter that stores whole tensors of its base",
    "conv1d": "A base with weights stored as [in, out]",
}


def derive(request: Mapping[str, Any], files: Mapping[str, bytes]) -> set[str]:
    container = request["container"]
    if container == "artifact":
        return {container} | ({"conditioning"} if request.get("conditioning") else set())
    if container == "peft":
        return {container} | folder_features(request, files)
    from shardcheck.tensors import gguffile

    tensors = gguffile.decode(files[request["file"]]).tensors
    embedding = {"lora_embedding" for name in tensors if name.startswith("token_embd.")}
    return {container} | embedding | _dtypes(tensors)


def folder_features(request: Mapping[str, Any], files: Mapping[str, bytes]) -> set[str]:
    tensors = tensorfile.decode(files[f"{request['adapter']}/{PEFT_WEIGHTS_FILE}"])
    return peft_features(request, files, list(tensors)) | _dtypes(tensors)


def peft_features(request: Mapping[str, Any], files: Mapping[str, bytes], keys: list[str]) -> set[str]:
    config = json.loads(files[f"{request['adapter']}/{PEFT_CONFIG_FILE}"])
    conditions = {
        "lora_embedding": any(key.endswith(".lora_embedding_A") for key in keys),
        "rslora": config.get("use_rslora"),
        "lora_patterns": config.get("rank_pattern") or config.get("alpha_pattern"),
        "dora": config.get("use_dora"),
        "saved_tensors": not all(".lora_" in key for key in keys),
        "conv1d": "conv1d" in request.get("modules", {}).values(),
    }
    return {name for name, holds in conditions.items() if holds}


def _dtypes(tensors: Mapping[str, Array]) -> set[str]:
    return dtype_features(array.dtype.name for array in tensors.values())
