"""`--impl-model=MODEL_TYPE` and `all`, and what real tools ask of a tiny model."""

import pytest
import sentencepiece
import transformers

from shardcheck.authoring.models.side_files import side_files
from shardcheck.contract.errors import InputError
from shardcheck.forms.form import Form
from shardcheck.models.from_transformers import legacy, library, model_types, specs_for
from shardcheck.models.from_transformers.shrinking import shrink


def config_of(model_type):
    return specs_for([model_type], ["any"])[0].config


def test_a_model_type_is_its_default_config_with_the_keys_of_published_ones():
    (spec,) = specs_for(["gemma2"], ["hf"])
    assert (spec.name, spec.config["final_logit_softcapping"]) == ("gemma2", 30.0)
    assert spec.config["rope_theta"] == spec.config["rope_parameters"]["rope_theta"]
    assert config_of("gpt_neox")["rotary_pct"] == 0.25
    assert config_of("gpt2")["n_ctx"] == config_of("gpt2")["n_positions"] < 1024


@pytest.mark.parametrize("kind", sorted(legacy._OLD_KEYS.keys() | model_types._STATED.keys()))
def test_legacy_keys_change_nothing_for_transformers(kind):
    config = model_types.default_config(kind)
    read = library.in_full(legacy.with_legacy_keys(config))
    read.get("rope_parameters", {}).pop("type", None)
    for full in (config, read):
        full.pop("text_config", None)
    assert {key: read[key] for key in config} == config


def test_a_config_that_is_given_gains_no_legacy_key():
    assert "rope_theta" not in specs_for([library.in_full({"model_type": "gemma2"})], ["any"])[0].config


def test_only_a_changed_setting_loses_its_old_spelling():
    before = config_of("phi")
    plain = legacy.without_legacy_keys(before)
    assert legacy.restored(plain, before) == before != plain
    after = legacy.restored(plain | {"rope_parameters": plain["rope_parameters"] | {"rope_theta": 9}}, before)
    assert not after.keys() & {"rope_theta", "rope_scaling"}
    assert legacy.restored(plain | {"layer_norm_eps": 0.1}, before)["partial_rotary_factor"] == 0.5


def test_all_is_each_causal_model_that_can_be_made_tiny_once(monkeypatch):
    monkeypatch.setattr(model_types, "causal_types", lambda: ["llama", "musicgen", "olmo", "gpt2"])
    assert [spec.name for spec in specs_for(["all", "olmo"], ["any"])] == ["llama", "olmo", "gpt2"]


@pytest.mark.parametrize(
    ("name", "message"), [("olmoee", "did you mean 'olmoe'"), ("vit", "no causal language model of vit")]
)
def test_a_bad_model_type_is_named(name, message):
    with pytest.raises(InputError, match=message):
        specs_for([name], ["hf"])


@pytest.mark.parametrize(("scalar", "follows"), [(256, "head_dim"), (288, "share"), (200, "nothing")])
def test_a_scale_that_equals_a_size_follows_it(scalar, follows):
    tiny = shrink({"model_type": "gemma2", "query_pre_attn_scalar": scalar})
    sizes = {**tiny, "share": tiny["hidden_size"] // tiny.get("num_attention_heads", 8), "nothing": 200}
    assert tiny["query_pre_attn_scalar"] == sizes[follows]


@pytest.mark.parametrize("kind", ["mistral", "gemma2", "olmoe"])
def test_a_model_that_is_to_be_quantised_has_whole_groups(kind):
    (spec,) = specs_for([kind], ["hf"], quantised=True)
    assert Form.parse("hf:quant=awq").dress(spec.describe()).schemes


@pytest.mark.parametrize("kind", ["llama", "qwen2", "gemma2", "gpt2"])
def test_the_tokenizer_fills_the_vocabulary_and_agrees_with_the_config(kind, tmp_path):
    config = config_of(kind)
    for name, data in side_files(config).items():
        (tmp_path / name).write_bytes(data)
    tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path)
    assert sorted(tokenizer.get_vocab().values()) == [*range(config["vocab_size"])]
    assert (tokenizer.bos_token_id, tokenizer.eos_token_id) == (
        config["bos_token_id"],
        config["eos_token_id"],
    )
    text = "a cab, a bed."
    ids = tokenizer.encode(text, add_special_tokens=False)
    assert len(ids) < len(text) and tokenizer.decode(ids) == text
    chat = tokenizer.apply_chat_template([{"role": "user", "content": text}], tokenize=False)
    assert chat.endswith(text + tokenizer.eos_token)
    assert (tmp_path / "tokenizer.model").exists() == (kind in ("llama", "gemma2"))
    if (tmp_path / "tokenizer.model").exists():
        pieces = sentencepiece.SentencePieceProcessor(str(tmp_path / "tokenizer.model"))
        assert (pieces.encode(text), pieces.eos_id()) == (ids, config["eos_token_id"])
