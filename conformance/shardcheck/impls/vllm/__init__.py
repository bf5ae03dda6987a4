"""vLLM's own model classes and default loader. One process plays each rank in turn."""

import torch

from shardcheck.contract.errors import Unsupported, refusing
from shardcheck.forms.quant import QUANT
from shardcheck.impls.vllm.playing import VERSION, playing
from shardcheck.kit.models import ModelRequest
from shardcheck.systems.vllm.layout import places


class Vllm:
    name = "vllm"
    version = VERSION
    reads = ("hf", *(f"hf:quant={kind}" for kind in QUANT.choices))
    writes = ("vllm", *(f"vllm:quant={kind}" for kind in QUANT.choices))
    features = ("standard", "reload")

    def convert_model(self, request: ModelRequest) -> list[dict[str, torch.Tensor]]:
        if request.source_form.extras != request.target_form.extras:
            raise Unsupported("vLLM does not dequantise as it loads")
        settings, ranks = request.target_form.settings, []
        checkpoints = [folder for folder in (request.previous, request.checkpoint) if folder]
        for place in places(settings):
            with playing(checkpoints[0], settings, place) as rank:
                for folder in checkpoints:
                    with refusing(ValueError):
                        rank.load(folder)
                ranks.append({name: value.data for name, value in rank.model.named_parameters()})
        return ranks
