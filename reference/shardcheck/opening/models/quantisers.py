"""What a quantiser left in a checkpoint besides its weights, and whether its config describes them."""

import math
from collections.abc import Mapping

from shardcheck.checkpoints.engine.streaming import read_range
from shardcheck.checkpoints.storage.files import SourceFile
from shardcheck.checkpoints.tensors.checkpoint import Checkpoint
from shardcheck.checkpoints.tensors.outputs import Output
from shardcheck.contract.errors import Refusal
from shardcheck.models.model import Model
from shardcheck.models.quantisation import MLX_KEY, QUANTIZATION_KEY
from shardcheck.models.quantised_modules import added_biases, lacking_input_scale, misdescribed
from shardcheck.opening.models.configs import ConfigFile, is_for_transformers

_MODELOPT_FILE = "hf_quant_config.json"


def quantisation_of(checkpoint: Checkpoint, own: ConfigFile | None) -> object:
    """Its `quantization_config`, if any. ModelOpt's older exports say the same only in a file of its own."""
    if found := own and (own.values.get(MLX_KEY) or own.values.get(QUANTIZATION_KEY)):
        return found
    if not (checkpoint.source.is_folder and _MODELOPT_FILE in checkpoint.source.names):
        return None
    file = SourceFile(checkpoint.source.root / _MODELOPT_FILE)
    if not (isinstance(values := file.json(), dict) and isinstance(said := values.get("quantization"), dict)):
        raise Refusal(f'{file.path}: must have a JSON object under "quantization"', "invalid_document")
    # It may quantise only the KV cache.
    ignored = said.get("exclude_modules") or ["lm_head"]
    return {**said, "quant_method": "modelopt", "ignore": ignored} if said.get("quant_algo") else None


def zero_biases(model: Model, unknown: Mapping[str, Output]) -> set[str]:
    def is_zero(name: str) -> bool:
        shape = unknown[name].info.shape
        rows = model.tensors[f"{name.removesuffix('bias')}weight"].shape[:1]
        return shape == rows and not read_range(unknown[name], 0, math.prod(shape)).any()

    return {*filter(is_zero, added_biases(model, unknown))}


def quantisation_clashes(
    checkpoint: Checkpoint, model: Model, unknown: Mapping[str, Output]
) -> dict[str, str]:
    """Only a folder for transformers is loaded by the `quantization_config` beside it."""
    config = model.config.get(QUANTIZATION_KEY)
    if not (isinstance(config, dict) and is_for_transformers(checkpoint.source)):
        return {}
    clash = misdescribed(model, config) or lacking_input_scale(model, config, unknown)
    return {QUANTIZATION_KEY: clash} if clash else {}
