"""Folders of several parts, as transformers and accelerate really write them."""

import copy

import pytest
import torch
from accelerate import Accelerator
from transformers import LlamaConfig, LlamaForCausalLM, Trainer, TrainingArguments

from tests.checkpoints.conftest import run as run


@pytest.fixture(scope="module")
def model():
    torch.manual_seed(0)
    sizes = {"hidden_size": 8, "intermediate_size": 12, "num_attention_heads": 2, "num_hidden_layers": 1}
    return LlamaForCausalLM(LlamaConfig(vocab_size=16, **sizes))


def test_a_trainers_folder(run, tmp_path, model):
    rows = [{"input_ids": [1, 2, 3], "labels": [1, 2, 3]}] * 2
    options = {"max_steps": 1, "save_steps": 1, "use_cpu": True, "report_to": [], "disable_tqdm": True}
    for name in "ab":
        trainer = Trainer(
            copy.deepcopy(model), TrainingArguments(tmp_path / name, **options), train_dataset=rows
        )
        trainer.train()
    trainer.model.save_pretrained(tmp_path / "export")
    a, b = tmp_path / "a/checkpoint-1", tmp_path / "b/checkpoint-1"
    done = run("diff", a, b)
    assert done.status == 0, done
    done = run("diff", a, tmp_path / "export")
    assert done.status == 0 and "(optimizer.pt) is only in A" in done.out, done
    state = torch.load(b / "optimizer.pt")
    state["state"][0]["exp_avg"][1, 1] += 1
    state["param_groups"][0]["lr"] = 0.5
    torch.save(state, b / "optimizer.pt")
    result = run("diff", a, b, "--json").json
    assert list(result["different"]) == ["optimizer/state.0.exp_avg"]
    assert result["different_values"]["optimizer/param_groups.0.lr"]["b"] == "0.5"


def test_accelerates_second_model(run, tmp_path):
    accelerator = Accelerator(cpu=True)
    _, second = accelerator.prepare(torch.nn.Linear(2, 3), torch.nn.Linear(2, 3))
    for name, safe in (("safe", True), ("pickled", False)):
        accelerator.save_state(tmp_path / name, safe_serialization=safe)
    done = run("diff", tmp_path / "safe", tmp_path / "pickled")
    assert done.status == 0, done
    second.bias.data[0] += 1
    accelerator.save_state(tmp_path / "changed")
    for name in ("safe", "pickled"):
        assert list(run("diff", tmp_path / name, tmp_path / "changed", "--json").json["different"]) == [
            "model_1/bias"
        ]


def test_a_sharded_variant(run, tmp_path, model):
    model.save_pretrained(tmp_path / "plain")
    model.save_pretrained(tmp_path / "fp32", variant="fp32", max_shard_size="1KB")
    assert "B: transformers cannot load it" in run("diff", tmp_path / "plain", tmp_path / "fp32").out
    assert run("diff", tmp_path / "plain", tmp_path / "fp32", "--ignore", "from_pretrained").status == 0
    lost = max((tmp_path / "fp32").glob("*.safetensors"))
    lost.unlink()
    run("digest", tmp_path / "fp32").assert_refused(lost.name, "missing")
