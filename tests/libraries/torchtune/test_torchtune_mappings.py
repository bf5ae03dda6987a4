"""torchtune's mappings are learnt from tiny models, and prove a real one."""

import json
from pathlib import Path
from types import SimpleNamespace

import torch

from tests.libraries.real_conversions import learn, prove_smollm2
from tests.libraries.torchtune.converter import Converter


def convert(source, folder):
    request = SimpleNamespace(checkpoint=source, config=json.loads((source / "config.json").read_text()))
    torch.save(Converter().convert_model(request), folder / "model.pt")
    return folder


def test_smollm2_is_proved_by_what_tiny_models_showed(tmp_path):
    impl = f"{Path(__file__).with_name('converter.py')}:Converter"
    texts = learn(tmp_path / "mappings", impl, "llama-tied", "phi3")
    assert "factors='[num_key_value_heads, 2, -1]'" in texts["llama"]
    # It takes the queries to be as wide as the model.
    assert "sizes=" in texts["phi3"]
    prove_smollm2(convert, tmp_path / "mappings", tmp_path)
