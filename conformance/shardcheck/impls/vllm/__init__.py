"""vLLM's own model classes and default loader. One process plays each rank in turn."""

import torch

from shardcheck.contract.errors import refusing
from shardcheck.contract.forms.vllm import places
from shardcheck.impls.vllm.playing import VERSION, playing
from shardcheck.kit.models import ModelRequest


class Vllm:
    name = "vllm"
    version = VERSION
    reads, writes = "hf", "vllm"
    features = ("standard", "reload")

    def convert_model(self, request: ModelRequest) -> list[dict[str, torch.Tensor]]:
        settings, ranks = request.target_form.settings, []
        checkpoints = [folder for folder in (request.previous, request.checkpoint) if folder]
        for place in places(settings):
            with playing(checkpoints[0], settings, place) as rank:
                for folder in checkpoints:
                    with refusing(ValueError):
                        rank.load(folder)
                ranks.append({name: value.data for name, value in rank.model.named_parameters()})
        return ranks
