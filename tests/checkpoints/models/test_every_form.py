"""Every form that the suite knows, with each of its settings, against `hf`."""

import pytest
import torch
from safetensors.torch import load_file

from shardcheck.contract.errors import Refusal
from shardcheck.forms.catalogue import EXTRAS, form_kind, form_names
from shardcheck.forms.form import Form
from shardcheck.models.catalogue import builtin_models
from tests.checkpoints.models.editing import edit_weights
from tests.model_helpers import diff_as_model

# `any` has no files of its own.
KINDS = {name: form_kind(name) for name in form_names() if name != "any"}
# No sweep has these.
FURTHER = {"megatron": [{"tp": 2, "vocab_multiple": 32}], "megatron-dist": [{"tp": 2, "vocab_multiple": 32}]}
FURTHER["vllm"] = [{"tp": 2, "pad_experts": 16}]
# The first model that can have a form is taken, and these have experts.
PREFERRED = ["qwen3-moe", "mixtral-four-layers"]


def settings_of(kind):
    """Of its sweep, as few as give each size a value; then each choice, on several ranks."""
    chosen, sizes = [], {}
    for settings in sorted([*kind.sweep, *FURTHER.get(kind.name, ())], key=len, reverse=True):
        marks = {key for key, value in settings.items() if value != kind.settings[key]}
        if settings.get("ep", 1) > settings.get("tp", 1):
            marks.add("more EP than TP")
        if marks - sizes.keys() or not chosen:
            sizes |= dict.fromkeys(marks)
            chosen.append(settings)
    choices = {key: values[1:] for key, values in kind.settings.items() if isinstance(values, tuple)}
    # A mix is only ever merged, so test_merges.py has it.
    choices |= {name: [each for each in EXTRAS[name].choices if each != "lora-mix"] for name in kind.extras}
    return chosen + [{**kind.sweep[0], key: value} for key, values in choices.items() for value in values]


EVERY_FORM = [Form(name, settings) for name, kind in KINDS.items() for settings in settings_of(kind)]


def model_for(form):
    specs = builtin_models()
    for name in (*PREFERRED, *specs):
        try:
            form.hold(form.dress(specs[name].describe()))
        except Refusal:
            continue
        return name
    pytest.fail(f"no built-in model can have the form {form}")


def test_no_setting_is_left_out():
    for name, kind in KINDS.items():
        given = {key for form in EVERY_FORM if form.name == name for key in form.given}
        assert given == {*kind.settings, *kind.extras}, name


@pytest.mark.parametrize("form", EVERY_FORM, ids=str)
def test_it_is_its_model_until_one_value_changes(form, original, saved):
    model = model_for(form)
    twin = Form("hf", {key: choice for key, choice in form.extras.items() if key != "optimizer"})
    source, hf = original(model, str(form)), saved(model, str(twin))
    result = diff_as_model(source, hf)
    assert result["equal"], result
    assert not result["model"]["a"]["unknown"]
    file = "adapter/adapter_model.safetensors" if "adapter" in form.extras else "model.safetensors"
    tensors = load_file(hf / file)
    name = max(tensors, key=lambda name: ("experts" in name, tensors[name].numel(), name))
    edit_weights(hf, lambda held: held[name].view(-1).view(torch.uint8)[-1:].bitwise_xor_(64), file)
    result = diff_as_model(source, hf)
    assert not result["equal"]
    assert [each.removeprefix("adapter/") for each in result["different"]] == [name]
