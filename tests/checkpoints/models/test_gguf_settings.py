"""A GGUF file is the model that llama.cpp would run, with its default for each key that is absent."""

import numpy as np
import pytest

from tests.checkpoints.models.editing import edit_config
from tests.checkpoints.models.ggufs import write_gguf

YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 16}
YARN_KEYS = {
    "rope.scaling.type": "yarn",
    "rope.scaling.factor": 4.0,
    "rope.scaling.original_context_length": 16,
}
LLAMA3 = {**YARN, "rope_type": "llama3", "low_freq_factor": 0.25, "high_freq_factor": 2.0}
# transformers' plain frequencies over its scaled ones, for a head of 8 and a base of 500.
DIVISORS = [1.0, 2.6763074, 4.0, 4.0]
LINEAR = {"rope_type": "linear", "factor": 2.0}


@pytest.fixture
def written(original, tmp_path_factory):
    """A key whose value is None is left out."""

    def write(keys, model="llama"):
        def extend(writer):
            for key, value in keys.items():
                name = f"{writer.arch}.{key}"
                writer.kv_data[0].pop(name, None)
                if key == "rope_freqs":
                    writer.add_tensor("rope_freqs.weight", np.array(value, np.float32))
                elif value is not None:
                    adders = {str: writer.add_string, float: writer.add_float32, bool: writer.add_bool}
                    adders.get(type(value), writer.add_uint32)(name, value)

        return write_gguf(original(model, "hf"), tmp_path_factory.mktemp("g") / "a.gguf", extend=extend)

    return write


@pytest.mark.parametrize(
    ("changes", "keys"),
    [
        ({"rope_theta": 10000.0}, {"rope.freq_base": None}),
        ({}, {"rope.dimension_count": 8, "rope.scaling.type": "none", "rope.scaling.factor": 2.0}),
        ({"rope_scaling": YARN}, YARN_KEYS),
        ({"rope_scaling": YARN | {"beta_fast": 8.0}}, YARN_KEYS | {"rope.scaling.yarn_beta_fast": 8.0}),
        ({"rope_scaling": LINEAR}, {"rope.scaling.factor": 2.0}),
        ({"rope_scaling": LINEAR}, {"rope.scale_linear": 2.0}),
        ({"rope_scaling": LLAMA3}, {"rope_freqs": DIVISORS}),
        ({}, {"rope_freqs": [1.0] * 4}),
    ],
)
def test_equal(changes, keys, saved, written, diff):
    result = diff(edit_config(saved("llama"), **changes), written(keys))
    assert result["equal"], result["text"]
    assert diff(written(keys), written(keys))["equal"]


@pytest.mark.parametrize(
    ("changes", "keys", "words"),
    [
        ({}, {"rope.freq_base": None}, "rope_theta is 10000.0"),
        ({}, {"rope.dimension_count": 4}, "partial_rotary_factor is 0.5"),
        ({}, {"attention.key_length": None}, "head_dim is 6"),
        ({}, {"attention.value_length": None}, "v_head_dim is 6"),
        ({}, {"attention.head_count_kv": None}, "num_key_value_heads is 4"),
        ({}, {"attention.layer_norm_rms_epsilon": None}, "has no rms_norm_eps"),
        ({}, {"attention.causal": False}, "is_causal"),
        ({}, {"rope.scaling.factor": 2.0}, "'linear'"),
        ({}, {"rope.scaling.attn_factor": 2.0}, "attention_factor"),
        ({}, {"rope_freqs": DIVISORS}, "rope_freqs"),
        ({"hidden_act": "gelu"}, {}, "hidden_act"),
        ({"rope_scaling": YARN}, {}, "'yarn'"),
        ({"rope_scaling": YARN}, YARN_KEYS | {"rope.scaling.type": None}, "'linear'"),
        ({"rope_scaling": YARN}, YARN_KEYS | {"rope.scaling.factor": None}, "factor is 1.0"),
        ({"rope_scaling": YARN}, YARN_KEYS | {"rope.scaling.original_context_length": None}, "is 64"),
        ({"rope_scaling": YARN | {"beta_fast": 8.0}}, YARN_KEYS, "beta_fast is 32"),
        ({"rope_scaling": YARN | {"attention_factor": 1.0}}, YARN_KEYS, "attention_factor"),
        ({"rope_scaling": LLAMA3}, {}, "'llama3'"),
        ({"rope_scaling": LLAMA3}, {"rope_freqs": [1.0, 2.6, 4.0, 4.0]}, "rope_freqs"),
        ({"rope_scaling": LLAMA3}, {"rope_freqs": DIVISORS[:3]}, "rope_freqs"),
    ],
)
def test_unequal(changes, keys, words, saved, written, diff):
    result = diff(edit_config(saved("llama"), **changes), written(keys))
    assert not result["equal"] and words in " ".join(result["model"]["b"]["faults"])


def test_what_llama_cpp_cannot_be_told(saved, written, diff):
    assert not diff(edit_config(saved("mixtral"), sliding_window=4), written({}, "mixtral"))["equal"]
    assert not diff(edit_config(saved("qwen3-moe"), norm_topk_prob=False), written({}, "qwen3-moe"))["equal"]


@pytest.mark.parametrize(
    ("a", "b"),
    [
        ({}, YARN_KEYS),
        (YARN_KEYS, YARN_KEYS | {"rope.scaling.original_context_length": 32}),
        ({}, {"rope.freq_base": None}),
        ({}, {"rope_freqs": DIVISORS}),
        ({"rope_freqs": DIVISORS}, {"rope_freqs": [1.0, 2.0, 4.0, 4.0]}),
    ],
)
def test_two_files_that_differ_in_their_scaling(a, b, written, diff):
    pair = written(a), written(b)
    assert not diff(*pair)["equal"] and not diff(*pair[::-1])["equal"]
    assert not diff(*pair, as_model=False)["equal"]


def test_an_unknown_key_is_named_in_the_verdict(saved, written, diff):
    assert "B's llama.novelty" in diff(saved("llama"), written({"novelty": 3}))["text"].splitlines()[-1]


@pytest.mark.parametrize(
    "keys", [{"attention.head_count": 2**26}, {"attention.head_count": 9000, "block_count": 10}]
)
def test_absurd_sizes_are_refused(keys, written, run):
    run("diff", written(keys), written(keys), "--as-model").assert_refused("heads", "over the limit")
