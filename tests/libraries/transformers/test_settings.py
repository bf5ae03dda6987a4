"""What we take a config to mean, against what transformers makes of it."""

import copy
import json
import random
import runpy
from pathlib import Path

import pytest
import transformers

from shardcheck.contract.errors import Refusal
from shardcheck.models.catalogue import builtin_models
from shardcheck.models.defaults import flat, frozen
from shardcheck.models.defaults.equivalents import plainest
from shardcheck.models.from_transformers import library
from shardcheck.models.settings import in_effect
from shardcheck.models.settings.comparison import Saved, compare

SCRIPT = runpy.run_path(str(Path(__file__).parents[3] / "scripts/freeze_defaults.py"))
YARN = {"factor": 4.0, "original_max_position_embeddings": 16}
TABLES = [
    None,
    {},
    {"rope_type": "default"},
    {"rope_type": "default", "rope_theta": 77.0},
    {"type": "linear", "factor": 2.0},
    {"type": "linear", "rope_type": "dynamic", "factor": 2.0},
    {"rope_type": "yarn", "factor": 4.0},
    {"rope_type": "yarn", "rope_theta": 88.0, "partial_rotary_factor": 0.5, **YARN},
]
# Keys that are read without being declared, or that give others their defaults.
EDITS = {
    "rope_scaling": TABLES,
    "rope_parameters": TABLES,
    "rope_theta": [99.0],
    "rope_local_base_freq": [55.0],
    "partial_rotary_factor": [None, 0.5, 1.0],
    "use_sliding_window": [True, False],
    "sliding_window": [None, 7],
    "max_window_layers": [0, 1],
    "sliding_window_pattern": [1, 2],
    "full_attention_interval": [2],
    "use_bidirectional_attention": [True],
    "layer_types": [None],
    "mlp_only_layers": [None, [0]],
    "num_key_value_heads": [None, 1, 2.0],
    "head_dim": [None, 12],
    "num_experts": [3],
    "num_local_experts": [5],
    "n_routed_experts": [7],
    "num_mtp_layers": [2],
    "num_nextn_predict_layers": [3],
    "num_labels": [2, 3],
    "torch_dtype": ["float16"],
    "rms_norm_eps": [1],
    "max_length": [50],
    "invented": [None, {"a": 1}],
}


def test_the_frozen_defaults_are_those_of_transformers():
    assert frozen.DATA_FILE.read_text() == SCRIPT["frozen"](), "run scripts/freeze_defaults.py"


def test_every_built_in_architecture_has_them():
    assert all(frozen.knows(spec.config["model_type"]) for spec in builtin_models().values())


def edited(config, chance):
    config = copy.deepcopy(config)
    table = config.setdefault("text_config", {}) if config["model_type"] == "qwen3_vl" else config
    for key in chance.sample(
        sorted(table.keys() - {"model_type"}), min(len(table) // 2, chance.randint(0, 4))
    ):
        del table[key]
    for key in chance.sample(sorted(EDITS), chance.randint(0, 4)):
        table[key] = copy.deepcopy(chance.choice(EDITS[key]))
    return config


@pytest.mark.parametrize("model_type", SCRIPT["MODEL_TYPES"])
def test_the_frozen_rules_read_a_config_as_transformers_does(model_type):
    chance, read = random.Random(model_type), 0
    starts = [spec.config for spec in builtin_models().values() if spec.config["model_type"] == model_type]
    starts += [{"model_type": model_type}, library.in_full({"model_type": model_type})]
    for _ in range(300):
        config = edited(chance.choice(starts), chance)
        try:
            theirs = flat(plainest(library.in_full(config)))
        except Refusal:
            continue
        assert in_effect(config) == theirs, config
        read += 1
    assert read > 150


@pytest.mark.parametrize("changes", [{"hidden_size": 24.0}, {"rms_norm_eps": 1}])
def test_a_number_of_the_wrong_kind_is_refused_by_both(changes):
    for read in (in_effect, library.in_full):
        with pytest.raises(Refusal, match=next(iter(changes))):
            read(builtin_models()["llama"].config | changes)


def different(a, b):
    return compare(Saved(a), Saved(b)).different


def test_a_saved_config_is_the_one_that_was_read(tmp_path):
    others = [{"model_type": kind, "torch_dtype": "float32"} for kind in ("bert", "t5", "whisper", "llava")]
    others += [{"model_type": "gpt2", "n_ctx": 1024, "max_length": 50, "gradient_checkpointing": False}]
    others += [{"model_type": "mistral", "num_hidden_layers": 1, "layer_types": ["full_attention"]}]
    for config in [*(spec.config for spec in builtin_models().values()), *others]:
        (tmp_path / "config.json").write_text(json.dumps(config))
        transformers.AutoConfig.from_pretrained(tmp_path).save_pretrained(tmp_path)
        assert not different(config, json.loads((tmp_path / "config.json").read_text()))


def test_another_architecture_gets_its_defaults_from_transformers():
    mistral = {"model_type": "mistral"}
    assert different(mistral, mistral | {"sliding_window": None}) == ["sliding_window"]
    assert not different(mistral, mistral | {"sliding_window": 4096, "rope_theta": 10000})
    both = {"rope_parameters": {"rope_theta": 5.0}, "rope_scaling": {"rope_type": "default"}}
    assert different(mistral | {"rope_theta": 5.0}, mistral | both) == ["rope_theta"]
    assert "unreadable" in different(mistral | {"hidden_size": 64}, mistral | {"hidden_size": 64.0})
