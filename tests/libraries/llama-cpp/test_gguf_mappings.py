"""llama.cpp's mappings: those that we ship, the form `gguf`, and a real model."""

import json
import re
import subprocess
import sys
from types import SimpleNamespace

import pytest
import torch
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM

import shardcheck
from shardcheck.impls.llama_cpp.converters import HfToGguf, source_folder
from shardcheck.models.from_transformers import specs_for
from shardcheck.systems.gguf.layout import MAPPINGS, architectures
from tests.libraries.real_conversions import learn, prove_smollm2
from tests.model_helpers import diff_as_model, staged_model

SCRIPT = "convert_hf_to_gguf.py"


def convert(source, folder):
    command = [
        sys.executable,
        source_folder() / SCRIPT,
        source,
        "--outtype=f32",
        f"--outfile={folder}/b.gguf",
    ]
    subprocess.run(command, check=True, capture_output=True)
    return folder / "b.gguf"


def test_smollm2_is_proved_by_what_tiny_models_showed(tmp_path):
    texts = learn(tmp_path / "mappings", "convert-hf-to-gguf", "llama-tied")
    assert texts["llama"].count("\n") < 30
    prove_smollm2(convert, tmp_path / "mappings", tmp_path)


def test_a_shipped_mapping_is_what_is_learnt_today(tmp_path):
    assert learn(tmp_path, "convert-hf-to-gguf", "olmo2")["olmo2"] == (MAPPINGS / "olmo2.mapping").read_text()


@pytest.mark.parametrize("model_type", architectures())
def test_as_model_reads_what_the_converter_writes(model_type, tmp_path):
    spec = specs_for([{"qwen3_vl": "qwen3-vl"}.get(model_type, model_type)], ["any"])[0]
    source = staged_model(tmp_path, **spec.recipe_keys())[1] / "checkpoint"
    config = json.loads((source / "config.json").read_text())
    file = HfToGguf().convert_model(SimpleNamespace(config=config, checkpoint=source, output=tmp_path))
    result = diff_as_model(source, file)
    assert not any(result[key] for key in ("missing", "extra", "different")), json.dumps(result)[:2000]
    assert not (result["model"]["b"]["faults"] or result["model"]["lacking"])
    # Each vector, since those are what functions are applied to.
    tensors = load_file(source / "model.safetensors")
    changed = {name: tensor * 1.01 for name, tensor in tensors.items() if tensor.ndim == 1 or "A_log" in name}
    save_file(tensors | changed, source / "model.safetensors", {"format": "pt"})
    different = diff_as_model(source, file)["different"]
    # Apertus's activations become metadata, and a vision tower goes to another file.
    assert different.keys() == {name for name in changed if not re.search(r"\.(act_fn|visual)\.", name)}


@pytest.mark.parametrize("model", ["llama", "mixtral", "qwen2"])
def test_the_converter_writes_the_form_gguf(model):
    shardcheck.check(
        HfToGguf().convert_model, model=specs_for([model], [])[0].config, reads="hf", writes="gguf"
    )


@pytest.mark.parametrize("model", ["llama-many-heads", "qwen2-tied"])
def test_transformers_loads_the_form_gguf(model, tmp_path):
    case, folder = staged_model(tmp_path, model, "gguf")
    loaded = AutoModelForCausalLM.from_pretrained(
        folder / "checkpoint", gguf_file="model.gguf", dtype=torch.float32
    )
    for name, array in case.tensors.items():
        assert (loaded.state_dict()[name].numpy() == array.astype("float32")).all(), name
