import json
import shutil

import pytest
import torch
from safetensors.torch import load_file

from tests.checkpoints.models.editing import edit_weights

MODEL, HF = "llama-many-heads", "hf:adapter=lora"
DCP, VERL = "dcp:world=2,adapter=lora", "verl-fsdp:world=2,adapter=lora"
WEIGHTS, CONFIG = "adapter/adapter_model.safetensors", "adapter/adapter_config.json"


def with_settings(folder, **changes):
    (folder / CONFIG).write_text(json.dumps(json.loads((folder / CONFIG).read_text()) | changes))
    return folder


@pytest.mark.parametrize("form", [HF, DCP, VERL])
def test_the_base_alone_is_another_model(form, original, saved, diff):
    shutil.rmtree((base := saved(MODEL, HF)) / "adapter")
    result = diff(original(MODEL, form), base)
    assert not result["equal"]
    assert result["missing"] == sorted(f"adapter/{key}" for key in load_file(original(MODEL, HF) / WEIGHTS))
    assert diff(original(MODEL, form), base, "--ignore", "adapter/*")["equal"]


@pytest.mark.parametrize("form", [HF, DCP, VERL])
def test_the_scale_counts(form, original, saved, diff):
    result = diff(original(MODEL, form), with_settings(saved(MODEL, HF), lora_alpha=64, lora_dropout=0.1))
    assert (result["equal"], list(result["different_values"])) == (False, [f"{CONFIG}/lora_alpha"])


def test_verls_own_record_of_the_scale_serves(saved, diff):
    shutil.rmtree((verl := saved("llama-tied", VERL)) / "adapter")
    assert diff(verl, saved("llama-tied", HF))["equal"]
    for change in ({"lora_alpha": 64}, {"use_rslora": True}):
        assert not diff(verl, with_settings(saved("llama-tied", HF), **change))["equal"]


def test_an_unknown_scale_is_said_and_stops_an_export(original, saved, diff, run, tmp_path):
    shutil.rmtree((dcp := saved(MODEL, DCP)) / "adapter")
    assert "skipped    A: the scale of its adapter" in diff(dcp, original(MODEL, HF))["text"]
    export = ("reshard", dcp, tmp_path / "out", "--to", "hf", "--as-model")
    run(*export).assert_refused("adapter_config.json", "--ignore")
    assert "left behind: the tensor 'adapter/" in run(*export, "--ignore", "adapter/*").out


def test_a_second_copy_in_a_folder_of_another_name_must_agree(original, saved, diff):
    verl, hf = saved(MODEL, VERL), original(MODEL, HF)
    shutil.copy(hf / WEIGHTS, verl / WEIGHTS)
    folder = (verl / "adapter").rename(verl / "lora_adapter")
    assert diff(verl, hf)["equal"]
    edit_weights(folder, lambda tensors: tensors[max(tensors)].neg_(), "adapter_model.safetensors")
    assert "should both hold adapter/" in diff(verl, hf)["model"]["a"]["faults"][0]


def test_two_adapters_stay_unknown(original, diff, tmp_path):
    hf = original("llama", "hf")
    tensors = {f"base_model.model.{k}": v for k, v in load_file(hf / "model.safetensors").items()}
    module = "model.layers.0.self_attn.q_proj"
    factors = [f"{module}.lora_A.{adapter}.weight" for adapter in ("one", "two")]
    torch.save(tensors | {f"base_model.model.{name}": torch.ones(2) for name in factors}, tmp_path / "a.pt")
    result = diff(tmp_path / "a.pt", hf)
    assert (result["equal"], result["model"]["a"]["unknown"]) == (False, factors)


@pytest.mark.parametrize(("model", "form"), [(MODEL, DCP), ("mixtral", VERL)])
def test_an_export_keeps_the_adapter_beside_the_base(model, form, original, saved, diff, run, tmp_path):
    done = run("reshard", original(model, form), out := tmp_path / "out", "--to", "hf", "--as-model")
    assert done.status == 0, done.err
    hf = saved(model, HF)
    for mine, theirs in (("model.safetensors",) * 2, ("adapter_model.safetensors", WEIGHTS)):
        torch.testing.assert_close(load_file(out / mine), load_file(hf / theirs), rtol=0, atol=0)
    assert diff(out, hf)["equal"]
    assert not diff(out, with_settings(hf, lora_alpha=64))["equal"]
