"""`diff --mapping` streams what the suite evaluates, on models at other sizes than any probe."""

import json
import subprocess
import sys

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

import shardcheck
from shardcheck.checkpoints.engine.workers import Workers
from shardcheck.checkpoints.tensors.selection import Selection
from shardcheck.commands.diff.mapped import diff_mapped
from shardcheck.contract import schemas
from shardcheck.contract.errors import InputError, Refusal
from tests.mappings import converters
from tests.model_helpers import staged_model

UP = "model.layers.{}.mlp.down_proj.weight".format


def diff(a, b, mapping):
    return diff_mapped((str(a), str(b)), mapping, Workers(), Selection())


def saved(folder, form="hf"):
    return staged_model(folder, "qwen2", form)[1] / "checkpoint"


def converted(source, converter, folder, edit=lambda state: state):
    config = json.loads((source / "config.json").read_text())
    answer = converter(edit(load_file(source / "model.safetensors")), config)
    folder.mkdir()
    for rank, held in enumerate(answer if isinstance(answer, list) else [answer]):
        save_file({name: t.contiguous() for name, t in held.items()}, folder / f"part{rank}.safetensors")
    return folder


def swapped(state):
    return state | {UP(0): state[UP(1)], UP(1): state[UP(0)]}


@pytest.mark.parametrize("name", ["halved", "tensor_parallel", "like_jax", "partly_rotary", "split"])
def test_a_conversion_is_equal_until_two_layers_are_swapped(name, tmp_path):
    converter, source = getattr(converters, name), saved(tmp_path / "a")
    function = converters.as_function(converter)
    shardcheck.check(function, reads="hf:files=1", model="qwen2-square", write_mapping=tmp_path)
    right = converted(source, converter, tmp_path / "right")
    result = diff(source, right, tmp_path)
    schemas.validate(result, "diff", "the result")
    assert result["equal"] and "B's settings" in result["unchecked"]
    assert not diff(source, converted(source, converter, tmp_path / "wrong", swapped), tmp_path)["equal"]
    for form in ("megatron:tp=2", "dcp"):
        sharded = saved(tmp_path / form[:3], form)
        config = str(source / "config.json")
        assert diff_mapped((str(sharded), str(right)), tmp_path, Workers(), Selection(), config=config)[
            "equal"
        ]


def test_a_permutation_may_be_written_as_reshapes(tmp_path):
    source, name = saved(tmp_path / "a"), "model.layers.0.self_attn.q_proj.weight"
    (tmp_path / "by-hand").write_text(
        f"{name} -> a, axis=0, factors='[num_attention_heads, 2, -1]', permute='[0, 2, 1]'\n"
        "a -> b, shape='[num_attention_heads, -1, 2, hidden_size]'\n"
        "b -> c, permute='[0, 2, 1, 3]'\n"
        f"c -> {name}, shape='[-1, hidden_size]'"
    )
    assert diff(source, source, tmp_path / "by-hand")["equal"]


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_b_may_be_numpy(save, tmp_path):
    source = saved(tmp_path / "a")
    arrays = {n: np.asfortranarray(t.float()) for n, t in load_file(source / "model.safetensors").items()}
    save(tmp_path / "b.npz", **arrays)
    (tmp_path / "qwen2.mapping").write_text("dtype 'float32'")
    if save is np.savez:
        assert diff(source, tmp_path / "b.npz", tmp_path)["equal"]
    else:
        with pytest.raises(Refusal, match="is compressed"):
            diff(source, tmp_path / "b.npz", tmp_path)


def test_what_is_left_out_derived_or_zero_is_said_or_checked(tmp_path):
    def converter(bias):
        return lambda state, _: {n: t for n, t in state.items() if n != UP(0)} | {"f": bias + 1, "bias": bias}

    source = saved(tmp_path / "a")
    (tmp_path / "qwen2.mapping").write_text(f"{UP(0)} -> _\nderived f\n_ -> bias")
    result = diff(source, converted(source, converter(torch.zeros(3)), tmp_path / "b"), tmp_path)
    assert result["equal"]
    assert result["unchecked"][-2:] == [f"{UP(0)}, left out by the mapping", "f, derived by the converter"]
    assert [
        *diff(source, converted(source, converter(torch.ones(3)), tmp_path / "c"), tmp_path)["different"]
    ] == ["bias"]
    assert "B has no f, which the mapping adds" in diff(source, source, tmp_path)["faults"]


def test_a_mapping_that_does_not_fit_is_refused(tmp_path):
    source = saved(tmp_path / "a")
    with pytest.raises(InputError, match="has no file that ends in"):
        diff(source, source, tmp_path)
    (tmp_path / "qwen2.mapping").write_text("version 1\nrequire tie_word_embeddings")
    with pytest.raises(Refusal, match=r"line 2: .* tie_word_embeddings is False"):
        diff(source, source, tmp_path)


def test_the_command_says_that_settings_were_not_compared_and_needs_no_torch(tmp_path):
    source = saved(tmp_path / "a")
    answer = converted(source, lambda state, _: {n: t.float() + 1 for n, t in state.items()}, tmp_path / "b")
    lines = (f"{name} -> {name}, dtype='float32', add=1" for name in load_file(source / "model.safetensors"))
    (tmp_path / "qwen2.mapping").write_text("\n".join(lines))
    command = [
        sys.executable,
        "-X",
        "importtime",
        "-m",
        "shardcheck",
        "diff",
        source,
        answer,
        "--mapping",
        tmp_path,
    ]
    run = subprocess.run(command, capture_output=True, text=True, check=True)
    assert run.stdout.startswith("equal: ") and run.stdout.endswith("; not compared: B's settings\n")
    assert "| torch\n" not in run.stderr.replace("  ", "")
