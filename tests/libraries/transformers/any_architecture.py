"""Real saves of a real model of any architecture, made tiny, and what the commands must say of them."""

import torch
import torch.distributed.checkpoint as dcp
import transformers

from shardcheck.checkpoints.engine.workers import Workers
from shardcheck.checkpoints.tensors.selection import Selection
from shardcheck.commands import reshard
from shardcheck.commands.diff.as_model import diff_models
from shardcheck.commands.export import plan_export
from shardcheck.models.from_transformers import library
from shardcheck.models.from_transformers.shrinking import shrink
from shardcheck.opening.formats import open_checkpoint

# Encoders, encoder-decoders, and models of images, speech and both.
OTHERS = {
    "bert": "BertForMaskedLM",
    "roberta": "RobertaForSequenceClassification",
    "modernbert": "ModernBertForMaskedLM",
    "t5": "T5ForConditionalGeneration",
    "bart": "BartForConditionalGeneration",
    "switch_transformers": "SwitchTransformersForConditionalGeneration",
    "whisper": "WhisperForConditionalGeneration",
    "vit": "ViTForImageClassification",
    "dinov2": "Dinov2Model",
    "clip": "CLIPModel",
    "siglip": "SiglipModel",
    "llava": "LlavaForConditionalGeneration",
    "qwen2_5_vl": "Qwen2_5_VLForConditionalGeneration",
    "qwen3_vl_moe": "Qwen3VLMoeForConditionalGeneration",
    "gemma3": "Gemma3ForConditionalGeneration",
}


def tiny_model(model_type, class_name=None):
    config = library.in_full({"model_type": model_type}) | {"dtype": "float32"}
    model = library.built(
        shrink(config | ({"architectures": [class_name]} if class_name else {})), torch.float32
    )
    torch.manual_seed(0)
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.normal_()
    return model


def check_commands(model, folder):
    """Its DCP save equals its folder, differs once one value does, and exports to a folder that loads."""
    state = model.state_dict()
    model.save_pretrained(folder / "hf")
    dcp.save({"model": state}, checkpoint_id=folder / "dcp", no_dist=True)
    result = diff_models([folder / "dcp", folder / "hf"], Workers(), Selection())
    assert result["equal"], {key: str(value)[:200] for key, value in result.items() if value}

    plan = plan_export(open_checkpoint(folder / "dcp"), folder / "hf", Selection())
    reshard.write(plan, folder / "export", sync=False)
    config = transformers.AutoConfig.from_pretrained(folder / "export")
    loaded, info = type(model).from_pretrained(folder / "export", config=config, output_loading_info=True)
    assert not info["missing_keys"] and not info["unexpected_keys"], info
    assert loaded.state_dict().keys() == state.keys()
    for name, tensor in loaded.state_dict().items():
        assert torch.equal(tensor, state[name]), name

    with torch.no_grad():
        trained = [each for each in model.parameters() if each.requires_grad and each.numel()]
        max(trained, key=lambda each: each.ndim).view(-1)[-1] += 1
    dcp.save({"model": model.state_dict()}, checkpoint_id=folder / "changed", no_dist=True)
    result = diff_models([folder / "changed", folder / "hf"], Workers(), Selection())
    assert not result["equal"] and len(result["different"]) == 1
