"""A converter that loses a setting fails only where it is off its default, so each must be somewhere."""

import copy

import pytest
import torch
import transformers

from shardcheck.contract.errors import Refusal
from shardcheck.models.architectures import ARCHITECTURES
from shardcheck.models.catalogue import models_named
from shardcheck.models.configs import meaning
from shardcheck.models.from_transformers import library
from shardcheck.models.settings.comparison import Saved, compare

# Keys that transformers reads without declaring them.
UNDECLARED = {"rope_theta": 1e4, "partial_rotary_factor": 1.0, "rope_scaling": None, "head_dim": None}


def others(key, value):
    """Values to try in its place."""
    if key == "rope_scaling":
        return [{**(value or {}), "rope_type": "linear", "factor": 3.0}]
    if isinstance(value, bool):
        return [not value]
    if isinstance(value, int):
        return [value * 2, value + 1]
    if isinstance(value, float):
        return [value / 2, value * 1000]
    if isinstance(value, list):
        return [value[::-1], [0], ["sliding_attention"] * len(value)]
    return ["relu"] if isinstance(value, str) else [2, 0.5]


def logits(config):
    """None if transformers cannot run it."""
    try:
        with library.asking("run it"), torch.no_grad():
            parsed = transformers.CONFIG_MAPPING[config["model_type"]].from_dict(copy.deepcopy(config))
            model = library.class_of(config)._from_config(parsed, dtype=torch.float32).eval()
            generator = torch.Generator().manual_seed(0)
            for tensor in model.state_dict().values():
                tensor.normal_(0, 0.3, generator=generator)
            return model(torch.arange(3, 19).repeat(2)[None], use_cache=False).logits
    except Refusal:
        return None


def with_text(config, change):
    config = copy.deepcopy(dict(config))
    change(config.get("text_config", config))
    return config


def is_off_default(key, config):
    def drop(text):
        for spelling in [each for each in text if meaning({each: 0}) == meaning({key: 0})]:
            del text[spelling]

    if key == "rope_scaling":
        text = config.get("text_config", config)
        return "factor" in str(text.get("rope_scaling")) + str(text.get("rope_parameters"))
    return bool(compare(Saved(config), Saved(with_text(config, drop))).different)


def changes_logits(key, config, before):
    full = library.in_full(config)
    value = config.get("text_config", config).get(
        key, full.get("text_config", full).get(key, UNDECLARED.get(key))
    )
    for other in others(key, value):
        after = logits(with_text(config, lambda text, other=other: text.update({key: other})))
        if after is not None and (
            after.shape != before.shape or not torch.allclose(after, before, atol=1e-5)
        ):
            return True
    return False


@pytest.mark.parametrize("name", [architecture.name for architecture in ARCHITECTURES])
def test_each_setting_that_changes_the_logits_is_off_its_default_somewhere(name):
    configs = [spec.config for spec in models_named(name) if not spec.large]
    full = library.in_full(configs[0])
    keys = {*full.get("text_config", full), *UNDECLARED} - {"model_type", "rope_parameters"}
    always_default = [key for key in sorted(keys) if not any(is_off_default(key, each) for each in configs)]
    # These have the switches on that other settings hang on.
    tried = [(spec.config, logits(spec.config)) for spec in models_named(name) if spec.for_settings]
    assert tried and all(before is not None for _, before in tried)
    assert changes_logits("rope_scaling", *tried[0])
    assert not [key for key in always_default if any(changes_logits(key, *each) for each in tried)]


@pytest.mark.parametrize("name", [architecture.name for architecture in ARCHITECTURES])
def test_both_spellings_of_rope_occur(name):
    texts = [spec.config.get("text_config", spec.config) for spec in models_named(name)]
    assert any("rope_parameters" in text and "rope_theta" not in text for text in texts)
    assert any("rope_theta" in text and "rope_parameters" not in text for text in texts)
