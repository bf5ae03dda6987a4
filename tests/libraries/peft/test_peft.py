import pytest
import torch
from hypothesis import given, settings
from peft import LoraConfig, PeftModel, get_peft_model
from transformers import AutoModelForCausalLM, LlamaConfig, LlamaForCausalLM

from shardcheck.impls.peft import Peft
from shardcheck.reference.adapters import load_peft, merge_peft
from tests.adapter_helpers import peft_recipes
from tests.helpers import CHECKOUT, cases_of, outcomes, python, run_suite

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def trained(base, folder, **options):
    """A PEFT model whose trainable tensors, B among them, have all moved; saved in `folder`."""
    torch.manual_seed(0)
    model = get_peft_model(base, LoraConfig(**options))
    with torch.no_grad():
        for parameter in (parameter for parameter in model.parameters() if parameter.requires_grad):
            parameter += 0.05 * torch.randn_like(parameter)
    model.save_pretrained(folder)
    return model.eval()


def tiny_llama(tied=False):
    torch.manual_seed(1)
    sizes = {"vocab_size": 11, "hidden_size": 12, "intermediate_size": 10, "num_attention_heads": 2}
    config = LlamaConfig(**sizes, num_hidden_layers=2, attention_bias=True, tie_word_embeddings=tied)
    return LlamaForCausalLM(config).eval()


def test_the_suite_passes_with_the_known_failures():
    run = run_suite("--impl=peft", "--impl-select=adapter-*", "--impl-min-pass=67")
    assert run.status == 0, run.output
    valid = [result for result in run.results.values() if result["grade"] == "values"]
    assert sum(r["operation"] == "merge_adapter" and r["verdict"] == "pass" for r in valid) >= 22


@pytest.mark.parametrize(
    "options", [{}, {"use_dora": True, "use_rslora": True}], ids=["plain", "dora-rslora"]
)
def test_an_adapter_saved_for_distilgpt2_merges_as_in_peft(tmp_path, options):
    base = AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2", dtype=torch.float32)
    before = {name: tensor.clone() for name, tensor in base.state_dict().items()}
    targets = ["c_attn", "c_proj", "c_fc"]
    model = trained(base, tmp_path, r=8, lora_alpha=12, target_modules=targets, **options)
    adapter = load_peft(tmp_path)
    assert len(adapter.modules) == 24 and all(module.b.any() for module in adapter.modules.values())
    actual, expected = merge_peft(before, adapter), model.merge_and_unload().state_dict()
    torch.testing.assert_close(actual, dict(expected), rtol=1e-6, atol=1e-7)
    assert not any(
        torch.allclose(actual[f"{name}.weight"], before[f"{name}.weight"]) for name in adapter.modules
    )


@pytest.mark.parametrize("tied", [False, True])
@pytest.mark.parametrize(
    "options",
    [
        {
            "target_modules": "all-linear",
            "rank_pattern": {"v_proj": 3},
            "alpha_pattern": {"1.mlp.up_proj": 5},
        },
        {"target_modules": ["embed_tokens", "lm_head", "q_proj"]},
        {"target_modules": ["embed_tokens", "o_proj"], "use_dora": True},
        {"target_modules": ["q_proj"], "modules_to_save": ["lm_head", "norm", "1.mlp"]},
        {"target_modules": ["q_proj"], "modules_to_save": ["embed_tokens"]},
        {"target_modules": ["q_proj"], "bias": "all", "layers_to_transform": 1},
    ],
)
def test_a_merged_model_computes_what_peft_does_before_merging(tmp_path, options, tied):
    trained(tiny_llama(tied), tmp_path, **options)
    ties = [["model.embed_tokens.weight", "lm_head.weight"]] if tied else []
    merged = tiny_llama()
    merged.load_state_dict(merge_peft(tiny_llama(tied).state_dict(), load_peft(tmp_path), ties=ties))
    unmerged, tokens = PeftModel.from_pretrained(tiny_llama(tied), tmp_path), torch.tensor([[1, 5, 9, 2]])
    torch.testing.assert_close(merged(tokens).logits, unmerged(tokens).logits, rtol=1e-4, atol=1e-5)


@settings(max_examples=100)
@given(peft_recipes())
def test_peft_merges_as_the_oracle_does(recipe):
    (outcome,) = outcomes(Peft, cases_of(recipe)).values()
    assert outcome.verdict == "pass", outcome.message


def test_peft_is_not_blamed_for_a_base_that_it_never_reads():
    cases = cases_of("""
        operation = "merge_adapter"
        tensors = { "q.weight" = [2, 2] }
        adapter.config = { r = 2, target_modules = ["q"] }
        defect = { kind = "flip_bit", fragment = "*" }
    """)
    assert [outcome.verdict for outcome in outcomes(Peft, cases).values()] == ["pass", "unsupported"]


def test_the_tied_head_fault_shows_without_shardcheck():
    done = python(CHECKOUT / "findings/peft_tied_head_merge.py")
    assert done.returncode == 1 and "is unchanged: False" in done.stdout
