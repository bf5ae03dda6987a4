"""Writes down the defaults of transformers' configs, so that built-in architectures need no transformers.

Run it after adding a model type below, or upgrading transformers: python scripts/freeze_defaults.py
"""

import dataclasses
import inspect
import json
import re
from typing import Any

import transformers
from transformers.quantizers.auto import AUTO_QUANTIZATION_CONFIG_MAPPING

from shardcheck.models.defaults.frozen import DATA_FILE

MODEL_TYPES = (
    *("deepseek_v3", "gemma3_text", "glm4_moe", "gpt_oss", "llama", "mixtral", "qwen2", "qwen3"),
    *("qwen3_moe", "qwen3_next", "qwen3_vl"),
)
METHODS = ("awq", "compressed-tensors", "fp8", "gptq", "mxfp4")


def frozen() -> str:
    kinds = [transformers.CONFIG_MAPPING[name] for name in MODEL_TYPES]
    kinds += [part for kind in kinds for part in kind.sub_configs.values()]
    data = {
        "models": {kind.model_type: _model(kind) for kind in kinds},
        "quantisation": {method: _method(AUTO_QUANTIZATION_CONFIG_MAPPING[method]) for method in METHODS},
        "generation": sorted(_dropped_on_reading()),
    }
    return json.dumps(data, indent=1, sort_keys=True) + "\n"


def _model(kind: Any) -> dict[str, Any]:
    common = {field.name for field in dataclasses.fields(transformers.PreTrainedConfig)}
    fields = [field for field in dataclasses.fields(kind) if field.name not in common]
    numbers = {field.name: {*re.findall(r"\b(?:int|float)\b", str(field.type))} for field in fields}
    return {
        "defaults": {field.name: field.default for field in fields},
        "only_int": [name for name, types in numbers.items() if types == {"int"}],
        "only_float": [name for name, types in numbers.items() if types == {"float"}],
        "aliases": kind.attribute_map,
        "parts": {key: part.model_type for key, part in kind.sub_configs.items()},
        "rope_theta": kind.default_theta,
        "rope_type": kind.default_rope_type,
    }


def _method(kind: Any) -> dict[str, Any]:
    parameters = (
        p for base in kind.__mro__[::-1] for p in inspect.signature(base.__init__).parameters.values()
    )
    return {p.name: p.default for p in parameters if p.default is not p.empty}


def _dropped_on_reading() -> set[str]:
    """The settings of generation, which old configs hold."""
    keys = transformers.GenerationConfig().to_dict().keys() - transformers.PreTrainedConfig().to_dict().keys()
    return keys - transformers.PreTrainedConfig(**dict.fromkeys(keys)).to_dict().keys() - {"_commit_hash"}


if __name__ == "__main__":
    DATA_FILE.write_text(frozen())
