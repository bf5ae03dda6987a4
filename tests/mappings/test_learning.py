"""Mappings are learnt from probes, and then hold for models that played no part."""

from functools import partial

import pytest
import torch

import shardcheck
from tests.mappings import converters
from tests.mappings.converters import as_function

ROTARY = "axis=0, factors='[num_key_value_heads, 2, -1]', permute='[0, 2, 1]'"


def learnt(converter, model, folder):
    shardcheck.check(as_function(converter), reads="hf:files=1", model=model, write_mapping=folder)
    (file,) = folder.iterdir()
    return file.read_text().replace("model.layers.$LAYER_ID.", "")


@pytest.mark.parametrize(
    ("converter", "model", "lines"),
    [
        (
            converters.like_llama_cpp,
            "llama",
            [
                f"self_attn.k_proj.bias -> blk.$LAYER_ID.k_proj.bias, {ROTARY} if attention_bias",
                "model.norm.weight -> model.norm.weight, dtype='float32', add=1",
                "derived rope_freqs",
            ],
        ),
        (
            converters.tensor_parallel,
            "qwen2",
            [
                "ranks 2",
                "mlp.gate_proj.weight, mlp.up_proj.weight -> fc1.weight, axis=0, groups=2, shard=0",
                "lm_head.weight -> lm_head.weight, axis=0, pad='0:vocab_size', "
                "size=round_up(vocab_size, 64), shard=0 if not tie_word_embeddings",
            ],
        ),
        (
            converters.pipelined,
            "qwen2",
            ["model.norm.weight -> model.norm.weight, on='RANK == 1'", "others refused"],
        ),
        (
            converters.like_jax,
            "qwen2",
            [
                "model.embed_tokens.weight -> model.embed_tokens.weight, multiply=sqrt(hidden_size)",
                "mlp.up_proj.weight^T -> stack/mlp/up_proj/weight, stack=0",
            ],
        ),
        (
            converters.padded_shares,
            "qwen2-square",
            [
                "mlp.down_proj.weight -> mlp.down_proj.weight, axis=1, pad='0:intermediate_size // 2', "
                "size=round_up(intermediate_size // 2, 8), groups=2, shard=1"
            ],
        ),
        (converters.halved, "qwen2", ["dtype 'float16'"]),
        (
            converters.partly_rotary,
            "qwen2",
            ["input_layernorm.weight -> input_layernorm.weight, dtype='float32', function='-exp'"],
        ),
        (
            converters.split,
            "qwen2",
            ["self_attn.k_proj.weight -> k_a, k_b, axis=0, groups=num_key_value_heads"],
        ),
        (converters.text_only, "qwen3-vl", ["model.visual.** -> _", "others kept"]),
    ],
)
def test_a_learnt_mapping_is_short_and_holds_for_every_variant(converter, model, lines, tmp_path):
    text = learnt(converter, model, tmp_path).splitlines()
    assert len(text) < 30 and {*lines} <= {*text}
    shardcheck.check(as_function(converter), reads="hf", model=model, mapping=tmp_path)


@pytest.mark.parametrize(
    ("converter", "model", "lines"),
    [
        (
            converters.virtual_stages,
            "qwen3-four-layers",
            [
                "require num_hidden_layers % 4 == 0",
                "mlp.up_proj.weight -> model${LAYER_ID // (num_hidden_layers // 2)}"
                ".${LAYER_ID % (num_hidden_layers // 4)}.mlp.up_proj.weight, "
                "on='RANK == LAYER_ID // (num_hidden_layers // 4) % 2'",
            ],
        ),
        (
            converters.experts_on_a_mesh,
            "qwen3-moe",
            [
                "self_attn.q_proj.weight -> self_attn.q_proj.weight, shard=0, shares=2",
                "mlp.experts.$EXPERT_ID.up_proj.weight -> mlp.experts.${EXPERT_ID % (num_experts // 2)}"
                ".up_proj.weight, shard=0, on='RANK // 2 == EXPERT_ID // (num_experts // 2)'",
                "mlp.experts.$EXPERT_ID.down_proj.weight -> mlp.experts.down, stack=0, "
                "shard='[0, 2]', shares='[2, 2]'",
            ],
        ),
    ],
)
def test_ranks_on_a_mesh_are_learnt_and_one_out_of_place_fails(converter, model, lines, tmp_path):
    assert {*lines} <= {*learnt(converter, model, tmp_path).splitlines()}
    shardcheck.check(as_function(converter), reads="hf:files=1", model=model, mapping=tmp_path)
    backwards = as_function(lambda state, config: converter(state, config)[::-1])
    with pytest.raises(AssertionError, match="wrong"):
        shardcheck.check(backwards, reads="hf:files=1", model=model, mapping=tmp_path)


def test_copies_of_kv_heads_are_learnt_from_a_model_that_needs_none(tmp_path):
    lines = learnt(converters.copied_heads, "llama-square", tmp_path).splitlines()
    assert "require num_key_value_heads % 4 == 0 or num_key_value_heads in [1, 2]" in lines
    assert (
        "self_attn.k_proj.bias -> self_attn.k_proj.bias, axis=0, groups=num_key_value_heads, "
        "repeat=max(1, 4 // num_key_value_heads), shard=0 if attention_bias"
    ) in lines
    shardcheck.check(as_function(converters.copied_heads), reads="hf", model="llama-tied", mapping=tmp_path)
    in_turn = partial(converters.copied_heads, head_of=lambda rank, heads: rank % heads)
    with pytest.raises(AssertionError, match="k_proj"):
        shardcheck.check(as_function(in_turn), reads="hf", model="llama-tied", mapping=tmp_path)


def test_only_a_narrow_model_tells_a_cast_from_a_kept_dtype(tmp_path):
    def widened(state, config):
        return {name: tensor.float() for name, tensor in state.items()}

    assert "dtype" not in learnt(converters.kept, "qwen2-square", tmp_path)
    with pytest.raises(AssertionError, match="float32"):
        shardcheck.check(as_function(widened), reads="hf", model="qwen2", mapping=tmp_path)
    assert "\ndtype 'float32'\n" in learnt(widened, "qwen2-square", tmp_path)


def test_a_switch_that_the_converter_gets_wrong_is_refused_by_name(tmp_path):
    def without_biases(state, config):
        return {name: tensor for name, tensor in state.items() if not name.endswith("proj.bias")}

    text = learnt(without_biases, "llama-square", tmp_path)
    assert "require not attention_bias\nrequire not mlp_bias\n" in text


def test_a_rule_that_breaks_at_other_sizes_is_not_written(tmp_path):
    def sorted_as_text(state, config):
        layers = sorted(converters.layers(config))
        norms = [state.pop(f"{layer}input_layernorm.weight") for layer in layers]
        return state | {"norms": torch.stack(norms)}

    with pytest.raises(AssertionError, match="does not hold at other sizes: norms"):
        learnt(sorted_as_text, "qwen2-square", tmp_path)
    assert not [*tmp_path.iterdir()]
