"""vLLM's own model classes and default loader. One process plays each rank in turn."""

import torch

from shardcheck.contract.errors import Unsupported, refusing
from shardcheck.forms.quant import QUANT
from shardcheck.impls.vllm.playing import VERSION, playing
from shardcheck.impls.vllm.sleeping import sleep_and_wake
from shardcheck.kit.models import ModelRequest
from shardcheck.systems.vllm.layout import Place, places


class Vllm:
    name = "vllm"
    version = VERSION
    reads = ("hf", *(f"hf:quant={kind}" for kind in QUANT.choices))
    writes = ("vllm", "vllm:pad_experts=16", *(f"vllm:quant={kind}" for kind in QUANT.choices))
    features = ("standard", "reload", "sleep")

    def convert_model(self, request: ModelRequest) -> list[dict[str, torch.Tensor]]:
        if request.source_form.extras != request.target_form.extras:
            raise Unsupported("vLLM does not dequantise as it loads")
        return [_held(request, place) for place in places(request.target_form.settings)]


def _held(request: ModelRequest, place: Place) -> dict[str, torch.Tensor]:
    settings, held = request.target_form.settings, dict[str, torch.Tensor]()
    if request.sleeps:
        with playing(request.checkpoint, settings, place) as rank:
            rank.load(request.checkpoint)
            held |= {f"fresh/{name}": value.clone() for name, value in rank.model.named_buffers()}
    with playing(request.previous or request.checkpoint, settings, place) as rank:
        if request.previous:
            rank.load(request.previous)
        if request.sleeps:
            sleep_and_wake(rank)
        with refusing(ValueError):
            rank.load(request.checkpoint)
        if settings["pad_experts"] > 1:
            rank.zero_padding()
        if request.sleeps:
            held |= {f"woken/{name}": value for name, value in rank.model.named_buffers()}
        return held | {name: value.data for name, value in rank.model.named_parameters()}
