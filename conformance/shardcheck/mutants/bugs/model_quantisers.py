"""Mistakes of quantisers, above all in what they leave unquantised."""

import json

import torch
from safetensors.torch import save_file

from shardcheck.kit.models import ModelRequest
from shardcheck.models.quantisation import QUANTIZATION_KEY
from shardcheck.mutants.bugs.model_base import ModelConverter, Tensors, changed
from shardcheck.mutants.seeding import bug


class Exporter(ModelConverter):
    """transformers builds no MTP layer, so this copies it as it is, and names it in the config."""

    writes = "hf:quant=fp8-block"

    def convert_model(self, request: ModelRequest) -> None:
        (held,), model = super().convert_model(request), self.conversion.target.model
        mtp = {name: self.held[0][name] for name, tensor in model.tensors.items() if tensor.optional}
        rest = {name: each for name, each in held.items() if name.removesuffix("_scale_inv") not in mtp}
        save_file(rest | self.copied(mtp), request.output / "model.safetensors")
        method = model.config[QUANTIZATION_KEY]
        left = [*method["modules_to_not_convert"], *self.named(mtp)]
        config = {**model.config, QUANTIZATION_KEY: {**method, "modules_to_not_convert": left}}
        (request.output / "config.json").write_text(json.dumps(config))

    def copied(self, mtp: Tensors) -> Tensors:
        return mtp

    def named(self, mtp: Tensors) -> list[str]:
        return [name.removesuffix(".weight") for name in mtp]


@bug("block-quantised", "dropped")
class ExportsOnlyWhatItLoaded(Exporter):
    """Saves the model that transformers built, which has no MTP layer."""

    def copied(self, mtp: Tensors) -> Tensors:
        return {}


@bug("block-quantised", "config_changed")
class DoesNotNameThePlainMtpLayer(Exporter):
    """Copies the MTP layer, and leaves it out of the config's list, so an engine looks for its scales."""

    def named(self, mtp: Tensors) -> list[str]:
        return []


@bug("block-quantised", "beyond_rounding")
class RoundsWhatItSkips(Exporter):
    """Saves a module that it was told to skip as its calibration pass left it, rounded to FP8."""

    def target(self, held: Tensors, rank: int) -> Tensors:
        return changed(held, r"o_proj\.weight", lambda each: each.to(torch.float8_e4m3fn).to(each.dtype))


@bug("block-quantised", "beyond_rounding")
class OverflowsTheTopCode(ModelConverter):
    """Clamps a code to 8 where 7 is the most, so a group's largest weight wraps around to -8."""

    writes = "hf:quant=pack-quantized"

    def target(self, held: Tensors, rank: int) -> Tensors:
        for name in self.conversion.target.model.schemes:
            scales = held[f"{name}_scale"].float()[..., None]
            steps = self.held[0][name].unflatten(1, (scales.shape[1], -1)) / scales
            is_top = (steps.round() > 7).flatten(1).unflatten(1, (-1, 8))
            held[f"{name}_packed"] &= ~torch.sum(is_top * (15 << 4 * torch.arange(8)), 2).int()
        return held
