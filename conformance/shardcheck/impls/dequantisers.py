"""Loading a quantised folder as plain numbers. The answer is the loaded model's `state_dict()`."""

from importlib.metadata import version
from typing import Any

import transformers

from shardcheck.contract.errors import refusing
from shardcheck.kit.models import ModelRequest


class Transformers:
    """Its own dequantisers, for FP8 blocks and MXFP4."""

    version = transformers.__version__
    reads, writes = ("hf:quant=fp8-block", "hf:quant=mxfp4"), "hf"

    def convert_model(self, request: ModelRequest) -> Any:
        is_fp8 = request.source_form.settings["quant"] == "fp8-block"
        kind = transformers.FineGrainedFP8Config if is_fp8 else transformers.Mxfp4Config
        return _loaded(request, kind(dequantize=True))


class CompressedTensors:
    """Through transformers, which is how its models are loaded."""

    reads, writes = ("hf:quant=fp8-tensor", "hf:quant=pack-quantized"), "hf"

    def __init__(self) -> None:
        self.version = version("compressed-tensors")

    def convert_model(self, request: ModelRequest) -> Any:
        state = _loaded(request, transformers.CompressedTensorsConfig(dequantize=True))
        # It leaves these on each module, to quantise it again.
        kept = ("weight_scale", "weight_zero_point", "weight_shape")
        return {name: tensor for name, tensor in state.items() if not name.endswith(kept)}


def _loaded(request: ModelRequest, quantisation: object) -> Any:
    loader = transformers.AutoModelForCausalLM
    # It gathers the errors of its conversions, and raises this after its report of them.
    with refusing(RuntimeError):
        model = loader.from_pretrained(request.checkpoint, quantization_config=quantisation)
    return model.state_dict()
