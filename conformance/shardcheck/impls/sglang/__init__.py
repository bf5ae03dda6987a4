"""SGLang's own model classes and default loader, for models that it holds as vLLM does."""

from importlib.metadata import version

import torch

from shardcheck.contract.errors import Unsupported
from shardcheck.impls.sglang.playing import MODULES, playing
from shardcheck.kit.models import ModelRequest
from shardcheck.models.configs import meaning


class Sglang:
    name = "sglang"
    version = version("sglang")
    # It deals layers to stages in its own way.
    reads, writes = "hf", "vllm:pp=1"
    # Its loader does not look for missing weights.
    grades = ("values",)
    features = ("standard", "reload")

    def convert_model(self, request: ModelRequest) -> list[dict[str, torch.Tensor]]:
        tp, ep = (request.target_form.settings[key] for key in ("tp", "ep"))
        if (kind := request.config["model_type"]) not in MODULES:
            raise Unsupported(f"SGLang is not known to hold {kind} as vLLM does")
        if ep > tp or meaning(request.config).get("num_experts", 0) % ep:
            raise Unsupported("SGLang deals experts only evenly, and among its TP ranks")
        checkpoints, ranks = [each for each in (request.previous, request.checkpoint) if each], []
        for number in range(tp):
            with playing(checkpoints[0], tp, ep, number) as rank:
                for folder in checkpoints:
                    rank.load(folder)
                held = rank.model.named_parameters()
                ranks.append(
                    {
                        name.replace(".experts.w", ".experts.routed_experts.w"): value.data
                        for name, value in held
                    }
                )
        return ranks
