"""`--impl-model` on configs of real size. tests/benchmarks/own_models.py tries every architecture."""

import json

import pytest
import torch
import transformers

import shardcheck
from shardcheck.contract.errors import InputError
from shardcheck.forms.form import Form
from shardcheck.models.from_transformers import own_model, specs_for
from tests.helpers import cli
from tests.libraries.transformers.own_helpers import check_with_transformers

LLAMA = {
    **{"model_type": "llama", "architectures": ["LlamaForCausalLM"], "torch_dtype": "bfloat16"},
    **{"hidden_size": 4096, "intermediate_size": 14336, "num_hidden_layers": 32, "vocab_size": 128256},
    **{"num_attention_heads": 32, "num_key_value_heads": 8, "rope_theta": 500000.0, "bos_token_id": 128000},
}


def tiny(model_type, **keys):
    return own_model({"model_type": model_type, **keys}, "mine", "config.json")


@pytest.mark.parametrize("kind", ["gpt2", "mixtral", "qwen2_moe", "jamba", "mamba2", "gemma3", "exaone"])
def test_transformers_loads_it_computes_and_saves_it(kind):
    model = check_with_transformers(tiny(kind, dtype="float32"))
    assert model(torch.tensor([[5, 6, 7]])).logits.isfinite().all()


def test_ratios_and_spellings_stay():
    spec = tiny(**LLAMA, quantization_config={"quant_method": "awq"})
    config = spec.config
    assert config["num_attention_heads"] == 4 * config["num_key_value_heads"]
    assert config["hidden_size"] == config["num_attention_heads"] * config["head_dim"]
    assert config["intermediate_size"] == 3.5 * config["hidden_size"]
    assert "rope_theta" in config and "quantization_config" not in config and not spec.tensors
    other = tiny(**LLAMA, head_dim=64).config
    assert other["hidden_size"] != other["num_attention_heads"] * other["head_dim"]


@pytest.mark.parametrize(
    "kind", ["llama", "qwen2", "qwen3", "mixtral", "qwen3_moe", "deepseek_v3", "gpt_oss"]
)
def test_a_built_in_architecture_divides_among_ranks(kind):
    model = tiny(kind).describe()
    for form in ("megatron:tp=2,pp=2,etp=1", "vllm:tp=2,pp=2"):
        assert len(Form.parse(form).hold(model).ranks) == 4


@pytest.mark.parametrize("kind", ["deepseek_v3", "qwen3_next"])
def test_a_built_in_architecture_may_leave_keys_to_their_defaults(kind):
    spec = tiny(kind)
    assert not spec.tensors
    check_with_transformers(spec)


def test_an_older_spelling_of_rope_accuses_nobody():
    rope = {"rope_type": "default", "mrope_section": [24, 20, 20]}
    parts = {"text_config": {"rope_scaling": rope}, "vision_config": {"out_hidden_size": 4096}}
    check_with_transformers(tiny("qwen3_vl", architectures=["Qwen3VLForConditionalGeneration"], **parts))


def test_every_kind_of_layer_stays_and_so_does_a_float32_tensor():
    spec = tiny("deepseek_v32", dtype="bfloat16", first_k_dense_replace=5)
    tensors = spec.describe().tensors
    assert spec.config["num_hidden_layers"] == 8 and "model.layers.4.mlp.up_proj.weight" in tensors
    assert tensors["model.layers.5.mlp.gate.e_score_correction_bias"].dtype == "float32"


def test_another_head_is_not_taken_for_the_built_in_model():
    spec = tiny(**LLAMA | {"architectures": ["LlamaForSequenceClassification"]})
    assert "score.weight" in spec.tensors and "lm_head.weight" not in spec.describe().tensors
    check_with_transformers(spec)


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({}, "model_type: is missing"),
        ({"model_type": "mine", "auto_map": {"AutoConfig": "code.Mine"}}, "remote code is never run"),
        (LLAMA | {"hidden_size": "wide"}, "hidden_size"),
        (LLAMA | {"rope_theta": "N/A"}, "rope_theta: is 'N/A'"),
        (LLAMA | {"num_hidden_layers": 10**9}, "num_hidden_layers: .* the limit"),
        (LLAMA | {"num_attention_heads": 4096, "num_key_value_heads": 2}, r"\w+: cannot be made tiny"),
    ],
)
def test_a_config_that_will_not_do_names_the_key(config, message):
    with pytest.raises(InputError, match=message):
        own_model(config, "mine", "config.json")


def test_code_beside_a_config_is_not_run(tmp_path):
    (tmp_path / "code.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    remote = {"auto_map": {"AutoConfig": "code.Mine", "AutoModelForCausalLM": "code.Mine"}}
    (tmp_path / "config.json").write_text(json.dumps(LLAMA | remote))
    assert "auto_map" not in specs_for([str(tmp_path)], [])[0].config
    assert not (tmp_path / "ran").exists()


def test_check_takes_a_hub_id():
    def saves(request):
        transformers.AutoModelForCausalLM.from_pretrained(request.checkpoint).save_pretrained(request.output)

    shardcheck.check(saves, model="distilbert/distilgpt2", reads="hf", writes="hf")


@pytest.mark.parametrize("config", [transformers.LlamaConfig(), transformers.GPT2Config(num_labels=3)])
def test_check_takes_what_to_dict_gives(config):
    seen = []

    def copies(request):
        seen.append(request.config["model_type"])
        return request.checkpoint

    shardcheck.check(
        copies, model=config.to_dict() | {"dtype": torch.float32}, reads="hf:files=1", writes="hf"
    )
    assert seen == [config.model_type]


def test_its_recipe_freezes(tmp_path):
    (tmp_path / "moe.json").write_text('{"model_type": "olmoe"}')
    (tmp_path / "moe.toml").write_text(cli("recipe", tmp_path / "moe.json", "--source=dcp:world=3").stdout)
    assert cli("new", tmp_path / "moe.toml", "--out", tmp_path / "cases").returncode == 0
    assert "1 regenerated" in cli("verify", tmp_path / "cases").stdout


def test_a_relative_has_its_roles_though_its_config_leaves_sizes_to_their_defaults():
    config = {"model_type": "nemotron_h", "hybrid_override_pattern": "M-*E", "torch_dtype": "bfloat16"}
    (spec,) = specs_for([config], ["vllm"])
    assert "model.layers.0.mixer.A" in Form.parse("vllm:tp=2").hold(spec.describe()).ranks[1]
