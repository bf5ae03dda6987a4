"""`diff --adapter` on what real PEFT merges and real transformers saves."""

import contextlib
import io
import json

import peft
import pytest
import torch
import transformers
from safetensors.torch import load_file

from shardcheck.cli import build_app
from tests.checkpoints.models.editing import edit_weights
from tests.model_helpers import staged_model

EXPERTS = {
    "target_modules": ["q_proj"],
    "target_parameters": ["mlp.experts.gate_up_proj", "mlp.experts.down_proj"],
}


def diff(root, *options):
    with contextlib.redirect_stdout(io.StringIO()) as out:
        arguments = ["diff", root / "base", root / "merged", "--adapter", root / "adapter", *options]
        return build_app()(list(map(str, arguments)), standalone_mode=False), out.getvalue()


def grow(model, tokens):
    if tokens:
        model.resize_token_embeddings(model.config.vocab_size + tokens, mean_resizing=False)
    return model


def save_merge(root, model, dtype, merged_as=(), in_float32=True, safe=False, grown=0, **settings):
    """`merged_as` are settings that the merge wrongly takes for the adapter's."""
    torch.manual_seed(0)
    if model == "gpt2":
        config = transformers.GPT2Config(n_embd=24, n_layer=2, n_head=2, vocab_size=50, n_positions=16)
        base = transformers.GPT2LMHeadModel(config).to(dtype)
    else:
        folder = staged_model(root / "staged", model)[1] / "checkpoint"
        base = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=dtype)
    base.save_pretrained(root / "base")
    adapted = peft.get_peft_model(
        grow(base, grown),
        peft.LoraConfig(**{"r": 4, "lora_alpha": 12, "target_modules": "all-linear"} | settings),
    )
    with torch.no_grad():
        for parameter in filter(lambda each: each.requires_grad, adapted.parameters()):
            parameter += 0.05 * torch.randn_like(parameter)
    adapted.save_pretrained(root / "adapter", save_embedding_layers=bool(grown) or "auto")
    config = json.loads((root / "adapter/adapter_config.json").read_text()) | dict(merged_as)
    merged = peft.PeftModel.from_pretrained(
        grow(transformers.AutoModelForCausalLM.from_pretrained(root / "base", dtype=dtype), grown),
        root / "adapter",
        config=peft.LoraConfig(**config),
        autocast_adapter_dtype=in_float32,
    )
    merged.merge_and_unload(safe_merge=safe).save_pretrained(root / "merged")


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16], ids=str)
@pytest.mark.parametrize(
    ("model", "settings"),
    [
        ("llama", {}),
        ("llama", {"in_float32": False, "safe": True, "use_rslora": True, "rank_pattern": {"q_proj": 2}}),
        ("llama", {"use_dora": True}),
        ("llama", {"target_modules": ["embed_tokens", "v_proj"], "modules_to_save": ["lm_head"]}),
        ("qwen2-tied", {"target_modules": ["v_proj"]}),
        ("gpt2", {"target_modules": ["c_attn", "c_proj"], "fan_in_fan_out": True}),
        ("gpt2", {"target_modules": ["c_attn"], "fan_in_fan_out": True, "use_dora": True}),
        ("qwen3-moe", EXPERTS),
        ("gpt-oss", EXPERTS),
    ],
    ids=str,
)
def test_a_merge_is_accepted(model, settings, dtype, tmp_path):
    save_merge(tmp_path, model, dtype, **settings)
    status, text = diff(tmp_path, *["--as-model"] * (model not in ("gpt2", "llama")))
    assert (status, "equal only within the rounding of a merge" in text) == (0, True), text


@pytest.mark.parametrize(
    ("merged_as", "cause"),
    [
        (
            {"lora_alpha": 4},
            "the adapter was merged at a scale of 1, not 3, as when lora_alpha / r is left out",
        ),
        ({"use_rslora": True}, "the adapter was merged at a scale of 6, not 3, as from use_rslora"),
        ({"lora_alpha": 16}, "the adapter was merged at a scale of 4, not 3"),
        ({"lora_alpha": 0}, "B's is the base's: the adapter was not merged"),
    ],
)
def test_one_at_the_wrong_scale_is_explained(merged_as, cause, tmp_path):
    save_merge(tmp_path, "llama", torch.bfloat16, merged_as)
    status, text = diff(tmp_path)
    assert (status, f"all 14 tensors: {cause}" in text) == (1, True), text


def logits_of(model):
    with torch.no_grad():
        return model(torch.arange(8)[None]).logits


@pytest.mark.parametrize("options", [[], ["--as-model"]], ids=str)
@pytest.mark.parametrize(
    "settings",
    [
        {"target_modules": ["v_proj"], "modules_to_save": ["lm_head"]},
        {"target_modules": ["v_proj"], "modules_to_save": ["embed_tokens"]},
        {"target_modules": ["v_proj"], "modules_to_save": ["embed_tokens", "lm_head"]},
        {"target_modules": ["embed_tokens"]},
        {"target_modules": ["lm_head"]},
        {"target_modules": ["embed_tokens", "lm_head"]},
    ],
    ids=str,
)
def test_on_a_tied_model_a_merge_is_right_if_it_keeps_the_logits(settings, options, tmp_path):
    def load(folder, **config):
        return transformers.AutoModelForCausalLM.from_pretrained(tmp_path / folder, **config)

    def verdicts():
        is_right = torch.allclose(logits_of(load("merged")), wanted, atol=1e-4)
        return is_right, diff(tmp_path, *options)[0] == 0

    save_merge(tmp_path, "qwen2-tied", torch.float32, **settings)
    wanted = logits_of(peft.PeftModel.from_pretrained(load("base"), tmp_path / "adapter"))
    # PEFT unties a saved module, but adds LoRA's change to the tensor that both share.
    assert verdicts() == ("modules_to_save" in settings,) * 2
    untied = load("base", tie_word_embeddings=False)
    untied.lm_head.weight.data = untied.model.embed_tokens.weight.data.clone()
    merged = peft.PeftModel.from_pretrained(untied, tmp_path / "adapter").merge_and_unload()
    merged.save_pretrained(tmp_path / "merged")
    assert verdicts() == (True, True)
    merged.config.tie_word_embeddings = True
    merged.lm_head.weight = merged.model.embed_tokens.weight
    merged.save_pretrained(tmp_path / "merged")
    assert verdicts() == (False, False)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize(
    ("model", "settings", "changed"),
    [
        ("qwen2", {"lora_bias": True, "target_modules": ["q_proj"]}, "layers.0.self_attn.q_proj.bias"),
        ("llama", {"trainable_token_indices": [7, 2]}, "embed_tokens.weight"),
        ("llama-tied", {"trainable_token_indices": {"embed_tokens": [7, 2]}}, "embed_tokens.weight"),
        ("llama", {"init_lora_weights": "pissa"}, "layers.0.self_attn.q_proj.weight"),
        ("llama", {"init_lora_weights": "olora"}, "layers.0.self_attn.q_proj.weight"),
        ("llama", {"grown": 3, "modules_to_save": ["embed_tokens", "lm_head"]}, "embed_tokens.weight"),
        ("llama-tied", {"grown": 3, "trainable_token_indices": [7]}, "embed_tokens.weight"),
    ],
)
def test_each_variant_is_accepted_only_with_its_own_change(model, settings, changed, dtype, tmp_path):
    save_merge(tmp_path, model, dtype, **settings)
    for options in ((), ("--as-model",)):
        status, text = diff(tmp_path, *options)
        assert status == 0, text
    name, base = f"model.{changed}", load_file(tmp_path / "base/model.safetensors")
    edit_weights(tmp_path / "merged", lambda tensors: tensors[name][:8].copy_(base[name][:8]))
    status, text = diff(tmp_path)
    assert status == 1 and name in text


def test_a_weighted_mix(tmp_path):
    for name, rank, alpha in ((".", 4, 12), ("second", 2, 1)):
        (tmp_path / name).mkdir(exist_ok=True)
        save_merge(tmp_path / name, "llama", torch.bfloat16, r=rank, lora_alpha=alpha)
    base = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "base")
    model = peft.PeftModel.from_pretrained(base, tmp_path / "adapter", "first")
    model.load_adapter(second := tmp_path / "second/adapter", "second")
    model.add_weighted_adapter(["first", "second"], [0.5, -1], "mix", combination_type="cat")
    model.merge_and_unload(adapter_names=["mix"]).save_pretrained(tmp_path / "merged")
    for weight, status in ((-1, 0), (1, 1)):
        assert (
            diff(tmp_path, "--adapter", second, "--adapter-weight", 0.5, "--adapter-weight", weight)[0]
            == status
        )
