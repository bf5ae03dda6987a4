"""PEFT is the second witness of `adapter=lora`."""

import pytest
import torch
import transformers
from peft import LoraConfig, PeftModel, get_peft_model

from shardcheck.forms.conversion import conversion_of
from shardcheck.reference.adapters.weight_updates import load_updates
from shardcheck.tensors.arrays import to_torch
from shardcheck.tensors.evaluation import Evaluator
from tests.helpers import run_suite
from tests.model_helpers import diff_as_model, model_case, outcome_of, staged_model

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
MODELS = ["llama-tied", "llama-many-heads", "qwen2-tied", "mixtral", "qwen3-moe-square", "deepseek-v3"]
MODELS += ["gpt-oss", "qwen3-next", "qwen3-vl"]
KINDS = [(name, "lora") for name in MODELS] + [(name, "lora-embedding") for name in MODELS[:3]]


def base_in(folder):
    config = transformers.AutoConfig.from_pretrained(folder)
    return getattr(transformers, config.architectures[0]).from_pretrained(folder)


def loaded(folder):
    return PeftModel.from_pretrained(base_in(folder), folder / "adapter", strict_adapter_check="error")


@pytest.mark.parametrize(("name", "kind"), KINDS)
def test_it_holds_what_our_training_saves_hold(name, kind, tmp_path):
    case, inputs = staged_model(tmp_path, name, f"hf:adapter={kind}", f"verl-fsdp:adapter={kind}")
    ours = Evaluator(case.origins["stored"]).all(conversion_of(case.request).target.holding.whole)
    held = loaded(inputs / "checkpoint").state_dict()
    assert held.keys() == ours.keys()
    assert [key for key in held if not torch.equal(held[key].double(), to_torch(ours[key]).double())] == []


@pytest.mark.parametrize(("name", "kind"), KINDS)
def test_the_adapter_that_it_saves_is_judged_right(name, kind):
    def saves(request):
        base_in(request.checkpoint).save_pretrained(request.output)
        loaded(request.checkpoint).save_pretrained(request.output / "adapter")

    outcome = outcome_of(saves, model_case(name, *[f"hf:adapter={kind}"] * 2), features=["trained_embedding"])
    assert outcome.verdict == "pass", outcome.message


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("llama", {"target_modules": ["q_proj"], "use_dora": True, "modules_to_save": ["lm_head"]}),
        ("llama", {"target_modules": ["embed_tokens", "down_proj"]}),
        (
            "qwen3-moe",
            {"target_modules": [], "target_parameters": ["experts.gate_up_proj", "experts.down_proj"]},
        ),
    ],
)
def test_diff_finds_in_its_state_dict_the_adapter_that_it_saves(name, settings, tmp_path):
    folder = staged_model(tmp_path, name)[1] / "checkpoint"
    model = get_peft_model(base_in(folder), LoraConfig(r=3, init_lora_weights=False, **settings), "mine")
    torch.save(model.state_dict(), wrapped := tmp_path / "wrapped.pt")
    assert not diff_as_model(wrapped, folder)["equal"]
    model.save_pretrained(folder, save_embedding_layers=False)
    (folder / "README.md").unlink()
    result = diff_as_model(wrapped, folder)
    assert result["equal"], result


@pytest.mark.parametrize("name", ["qwen3-moe", "gpt-oss-square"])
def test_the_reference_has_the_deltas_of_an_adapter_that_peft_made(name, tmp_path):
    base = base_in(staged_model(tmp_path, name)[1] / "checkpoint")
    before = {key: tensor.clone() for key, tensor in base.state_dict().items()}
    targets = ["experts.gate_up_proj", "experts.down_proj"]
    config = LoraConfig(
        r=3, lora_alpha=5, target_modules=[], target_parameters=targets, init_lora_weights=False
    )
    model = get_peft_model(base, config)
    model.save_pretrained(tmp_path / "trained")
    found = load_updates(tmp_path / "trained", {key: tuple(tensor.shape) for key, tensor in before.items()})
    after = model.merge_and_unload().state_dict()
    assert len(found.deltas) == 4
    for key, delta in found.deltas.items():
        torch.testing.assert_close(before[key] + delta.value(), after[key])


def test_its_merge_passes_the_suite():
    run = run_suite("--impl=peft", "--impl-select=lora/*", "--impl-min-pass=26")
    assert run.status == 0, run.output
