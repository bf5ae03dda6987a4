"""A plain diff of checkpoints whose names differ gives statements that make them equal."""

import re

import pytest
import torch
from safetensors.torch import load_file, save_file

from shardcheck.cli.model_text import model_diff_lines
from shardcheck.commands.diff.comparison import diff
from shardcheck.contract import schemas
from shardcheck.statements import split_statements
from tests.mappings import converters
from tests.model_helpers import staged_model


def ported(state):
    """Renamed, with transposes, fused QKV, stacked experts, float32 norms and a copy of the embedding."""
    made = {"head": state["model.embed_tokens.weight"].clone()}
    for name, tensor in state.items():
        new = re.sub(r"\.experts\.\d+", ".experts", re.sub("[qkv]_proj", "qkv", name))
        new = new.replace("model.layers.", "block_")
        tensor = tensor.float() if "norm" in name else tensor.t() if "o_proj" in name else tensor
        made.setdefault(new, []).append((int((re.findall(r"experts\.(\d+)", name) or [0])[0]), tensor))
    for name in made.keys() - {"head"}:
        parts = [tensor for _, tensor in sorted(made[name], key=lambda each: each[0])]
        made[name] = torch.stack(parts) if "experts" in name else torch.cat(parts)
    return made


@pytest.fixture
def files(tmp_path):
    source = staged_model(tmp_path / "a", "mixtral-four-layers")[1] / "checkpoint" / "model.safetensors"
    state = {name: tensor.bfloat16() for name, tensor in load_file(source).items()}
    # Fresh norms are all alike.
    state |= {name: torch.ones_like(tensor) for name, tensor in state.items() if "input_layernorm" in name}
    save_file(state, tmp_path / "a.safetensors")
    return state, tmp_path / "a.safetensors", tmp_path / "b.safetensors"


def printed(result):
    lines = [*model_diff_lines(result)]
    start = next(number for number, line in enumerate(lines) if line.startswith("# These statements"))
    return split_statements("\n".join(lines[start:-1]), "printed")


def test_the_statements_are_few_and_make_b(files):
    state, a, b = files
    save_file(ported(state), b)
    result = diff(a, b)
    schemas.validate(result, "diff", "the result")
    assert not result["equal"] and not result["statements"]["unexplained"]
    assert len(statements := printed(result)) < 15
    assert (
        "model.layers.$LAYER_ID.self_attn.o_proj.weight^T -> block_$LAYER_ID.self_attn.o_proj.weight"
        in statements
    )
    assert diff(a, b, statements)["equal"]


def test_a_fused_tensor_is_split(files):
    state, a, b = files
    config = {"num_hidden_layers": 4, "num_key_value_heads": 1}
    save_file(converters.fused({n: t for n, t in state.items() if "layers" in n}, config), b)
    save_file({n: t for n, t in state.items() if "layers" in n}, a)
    (statement,) = printed(diff(b, a))
    assert (
        statement.endswith("v_proj.weight, axis=0, sizes='[32, 16, 16]'") and diff(b, a, [statement])["equal"]
    )


def test_a_tensor_that_only_starts_alike_is_not_paired(files):
    state, a, b = files
    made = ported(state)
    made["block_2.self_attn.qkv.weight"][-1, -1] += 1
    save_file(made, b)
    assert diff(a, b)["statements"]["unexplained"] == ["block_2.self_attn.qkv.weight"]
