"""Mistakes in the config that a converter writes beside the right weights."""

import json
import shutil
from typing import Any

from shardcheck.kit.models import ModelRequest
from shardcheck.mutants.seeding import bug


class ConfigRewriter:
    """Copies a folder, and writes its config afresh."""

    reads, writes = "hf", "hf"

    def convert_model(self, request: ModelRequest) -> None:
        shutil.copytree(request.checkpoint, request.output, dirs_exist_ok=True)
        (request.output / "config.json").write_text(json.dumps(self.config(request.config)))

    def config(self, config: dict[str, Any]) -> dict[str, Any]:
        return config


class KeyDropper(ConfigRewriter):
    key = ""

    def config(self, config: dict[str, Any]) -> dict[str, Any]:
        return {key: value for key, value in config.items() if key != self.key}


@bug("model-names", "config_changed")
class ForgetsRopeTheta(KeyDropper):
    """Leaves rope_theta to its default."""

    key = "rope_theta"


@bug("ties", "config_changed")
class TiesInTheConfig(ConfigRewriter):
    """Always sets tie_word_embeddings."""

    def config(self, config: dict[str, Any]) -> dict[str, Any]:
        return config | {"tie_word_embeddings": True}


@bug("model-names", "config_changed")
class ForgetsRopeScaling(KeyDropper):
    """Leaves rope_scaling to its default."""

    key = "rope_scaling"


@bug("model-experts", "config_changed")
class ForgetsToNormaliseRouting(KeyDropper):
    """Leaves norm_topk_prob to its default."""

    key = "norm_topk_prob"


@bug("model-names", "config_changed")
class ForgetsTheWindow(KeyDropper):
    """Leaves sliding_window to its default."""

    key = "sliding_window"


@bug("model-names", "config_changed")
class KeepsItsTemplatesScaling(ConfigRewriter):
    """Fills in a template that has RoPE scaling."""

    def config(self, config: dict[str, Any]) -> dict[str, Any]:
        return {"rope_scaling": {"rope_type": "linear", "factor": 2.0}} | config


@bug("model-names", "config_changed")
class EndsOnTheFirstToken(ConfigRewriter):
    """Takes bos_token_id for eos_token_id."""

    def config(self, config: dict[str, Any]) -> dict[str, Any]:
        return config | {"eos_token_id": config.get("bos_token_id")}


@bug("model-names", "dropped")
class DropsMtpInSilence(ConfigRewriter):
    """Leaves out the MTP layer, which the config still announces."""

    def convert_model(self, request: ModelRequest) -> Any:
        mtp = f"model.layers.{request.config.get('num_hidden_layers')}."
        return {name: tensor for name, tensor in request.state_dict(0).items() if not name.startswith(mtp)}
