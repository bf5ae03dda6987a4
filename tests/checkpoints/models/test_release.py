"""`--cast`, `--base`, and a merge that was then quantised."""

import json
import shutil

import pytest
import torch
from safetensors.torch import save_file

from tests.checkpoints.models.editing import edit_config, edit_weights
from tests.checkpoints.models.ggufs import write_gguf
from tests.checkpoints.models.test_quantised import UP, gaussian

BIAS = "e_score_correction_bias"


def recast(folder, dtype, keeps=BIAS):
    def change(tensors):
        tensors |= {
            name: each.to(getattr(torch, dtype)) for name, each in tensors.items() if keeps not in name
        }

    return edit_config(edit_weights(folder, change), dtype=dtype, torch_dtype=dtype)


@pytest.mark.parametrize("as_model", [False, True])
def test_a_cast(as_model, saved, diff, run, tmp_path):
    a = gaussian(recast(saved("deepseek-v3"), "float32"))
    b, eager = (
        recast(shutil.copytree(a, tmp_path / keeps), "bfloat16", keeps) for keeps in (BIAS, "nothing")
    )
    line, _ = (
        each for each in diff(a, b, as_model=as_model)["text"].splitlines() if each[:4] not in "forms note"
    )
    assert line.endswith("are A's cast to bfloat16; --cast bfloat16 checks just that")

    def different(other, dtype="bfloat16"):
        return {*diff(a, other, "--cast", dtype, as_model=as_model)["different"]}

    assert (
        "\nequal once A is cast to bfloat16: "
        in "\n" + diff(a, b, "--cast", "bf16", as_model=as_model)["text"]
    )
    assert {name.rpartition(".")[2] for name in different(eager)} == {BIAS}
    assert different(b, "float16") and different(a)
    edit_weights(b, lambda tensors: tensors[UP].view(torch.int16)[0, :1].add_(1))
    assert different(b) == {UP}
    run("diff", a, b, "--cast", "int8").assert_refused("--cast", "bfloat16")
    run("diff", a, b, "--cast", "float16", "--adapter", a).assert_refused("--cast", "--adapter")


@pytest.fixture
def tuned(saved, tmp_path):
    """A base, an adapter that moves one weight by 2%, and their merge."""
    base, merged = (gaussian(saved("llama-square-blocks")) for _ in range(2))
    (adapter := tmp_path / "adapter").mkdir()

    def merge(tensors):
        random, (rows, columns) = torch.Generator().manual_seed(1), tensors[UP].shape
        a, b = (0.01 * torch.randn(*shape, generator=random) for shape in ((4, columns), (rows, 4)))
        stem = f"base_model.model.{UP.removesuffix('weight')}"
        save_file(
            {f"{stem}lora_A.weight": a, f"{stem}lora_B.weight": b}, adapter / "adapter_model.safetensors"
        )
        tensors[UP] += 2 * b @ a

    config = {"peft_type": "LORA", "target_modules": [UP.removesuffix(".weight")], "r": 4, "lora_alpha": 8}
    (adapter / "adapter_config.json").write_text(json.dumps(config))
    return base, adapter, edit_weights(merged, merge)


def test_the_base_is_told_from_its_fine_tune_at_4_bits(tuned, saved, diff, run, tmp_path):
    base, adapter, merged = tuned
    right, wrong = (write_gguf(each, tmp_path / f"{n}.gguf", "Q4_0") for n, each in enumerate((merged, base)))
    assert diff(merged, wrong)["equal"]
    for a, *options in ((merged, "--base", base), (base, "--adapter", adapter)):
        result = diff(a, right, *options, as_model=False)
        assert result["equal"] and "fine-tuning" not in result["text"]
        result = diff(a, wrong, *options, as_model=False)
        assert {n: each["fault"] for n, each in result["by_values"].items() if each["beyond"]} == {
            UP: "not_merged"
        }
    assert "whether B has the fine-tuning" in diff(merged, right, "--base", merged)["text"].splitlines()[-1]
    run("diff", merged, merged, "--base", base).assert_refused("--base", "not quantised")
    run("diff", merged, right, "--base", saved("llama")).assert_refused("--base", "other tensors")
    run("diff", base, right, "--adapter", adapter, "--adapter-weight", "nan").assert_refused(
        "--adapter-weight"
    )


@pytest.mark.parametrize("with_nan", [False, True])
def test_every_bfloat16_is_cast_to_float16_as_torch_does(with_nan, diff, tmp_path):
    values = torch.arange(-(2**15), 2**15).to(torch.int16).view(torch.bfloat16)
    values = values if with_nan else values[~values.isnan()]
    a, b = tmp_path / "a.safetensors", tmp_path / "b.safetensors"
    save_file({"w": values}, a)
    save_file({"w": values.half()}, b)
    assert diff(a, b, "--cast", "float16", as_model=False)["equal"]
