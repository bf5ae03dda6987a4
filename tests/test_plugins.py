"""A form and an architecture from one file of someone else's, in the suite and in the commands."""

import json
import re
import sys

import pytest
from safetensors.numpy import load_file, save_file

from tests.helpers import CHECKOUT, python, run_suite
from tests.model_helpers import staged_model

EXAMPLE = CHECKOUT / "examples/acme_form.py"
# It knows nothing of views, so it is a second witness of the example.
CONVERTER = """
import json, sys
from pathlib import Path
import numpy as np
from safetensors.numpy import load_file, save_file

source, output, tp, first, second = Path(sys.argv[1]), Path(sys.argv[2]), int(sys.argv[3]), *sys.argv[4:]
w = {name: t for file in source.glob("*.safetensors") for name, t in load_file(file).items()}
output.mkdir()
for rank in range(tp):
    held = {"tokens": w["model.embed_tokens.weight"], "last_norm": w["model.norm.weight"]}
    held["logits"] = w["lm_head.weight"].T
    for n in range(json.loads((source / "config.json").read_text())["num_hidden_layers"]):
        whole = lambda name: w[f"model.layers.{n}.{name}.weight"]
        own = lambda name, axis=0: np.split(whole(name + "_proj"), tp, axis)[rank]
        held[f"b{n}.qkv"] = np.concatenate([own(f"self_attn.{x}") for x in "qkv"]).T
        wide = np.stack([own(f"mlp.{first}"), own(f"mlp.{second}")], 1)
        held[f"b{n}.wide"] = wide.reshape(-1, wide.shape[-1]).T
        held[f"b{n}.out"], held[f"b{n}.narrow"] = own("self_attn.o", 1).T, own("mlp.down", 1).T
        held[f"b{n}.norm1"], held[f"b{n}.norm2"] = whole("input_layernorm"), whole("post_attention_layernorm")
    save_file({k: np.ascontiguousarray(t) for k, t in held.items()}, output / f"acme-{rank}.safetensors")
"""


@pytest.fixture
def converter(tmp_path):
    (path := tmp_path / "convert.py").write_text(CONVERTER)
    return path


def command(*arguments, plugin=EXAMPLE):
    return python("-m", "shardcheck", "--plugin", plugin, *arguments)


@pytest.mark.parametrize(("order", "verdict"), [("gate up", "pass"), ("up gate", "wrong")])
def test_the_suite_judges_a_converter_to_the_form(converter, order, verdict):
    run = run_suite(
        f"--impl-plugin={EXAMPLE}",
        f"--impl=run:{sys.executable} {converter} {{input}} {{output}} {{tp}} {order}",
        *("--impl-reads=hf", "--impl-writes=acme", "--impl-model=llama-square", "--impl-grade=values"),
    )
    assert {*run.verdicts.values()} == {verdict}, run.output
    assert {result["target_form"] for result in run.results.values()} == {"acme:tp=1", "acme:tp=2"}


def test_a_worker_knows_the_form():
    options = ("--impl-reads=acme", "--impl-writes=hf", "--impl-model=llama-tied")
    run = run_suite(f"--impl-plugin={EXAMPLE}", "--impl=reference", *options)
    assert run.status == 0 and {*run.verdicts.values()} == {"pass"}, run.output


def test_diff_proves_a_conversion_to_the_form(converter, tmp_path):
    hf, acme = staged_model(tmp_path / "case", "llama")[1] / "checkpoint", tmp_path / "acme"
    assert python(converter, hf, acme, "2", "gate", "up").returncode == 0
    result = json.loads(command("diff", acme, hf, "--as-model", "--json").stdout)
    assert result["equal"] and result["model"]["a"]["form"] == "acme:tp=2"

    held = load_file(acme / "acme-1.safetensors")
    held["b1.wide"][0, 1] += 1
    save_file(held, acme / "acme-1.safetensors")
    result = json.loads(command("diff", acme, hf, "--as-model", "--json").stdout)
    assert not result["equal"] and [*result["different"]] == ["model.layers.1.mlp.up_proj.weight"]

    (acme / "acme-1.safetensors").unlink()
    assert command("diff", acme, hf, "--as-model").returncode == 2


def test_the_guides_architecture_is_in_megatrons_form(tmp_path):
    guide = (CHECKOUT / "docs/guides/adding-a-model.md").read_text()
    (plugin := tmp_path / "acme_model.py").write_text(re.findall(r"```python\n(.*?)```", guide, re.S)[0])
    options = (
        "--impl-reads=megatron:tp=2",
        "--impl-writes=hf",
        "--impl-model=acme-lm",
        "--impl-grade=values",
    )
    run = run_suite(f"--impl-plugin={plugin}", "--impl=reference", *options)
    assert run.status == 0 and {result["model"] for result in run.results.values()} == {"acme-lm"}, run.output


def test_an_entry_point_adds_the_form(tmp_path):
    (tmp_path / "acme_form.py").write_text(EXAMPLE.read_text())
    (info := tmp_path / "acme-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: acme\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[shardcheck.plugins]\nacme = acme_form\n")
    program = "from shardcheck.forms.form import Form; print(Form.parse('acme:tp=2'))"
    assert python("-c", program, cwd=tmp_path).stdout == "acme:tp=2\n"


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("add_form('hf', print, file='{rank}.pt')", "'hf' already"),
        ("add_form('x', print, file='model.pt')", "{rank}"),
        ("add_form('x', print, file='{rank}.pt', sweep=[{'tp': 2}])", "no setting 'tp'"),
        ("module('w', 'gaet')", "did you mean 'gate'"),
        ("1 / 0", "ZeroDivisionError"),
    ],
)
def test_a_bad_plugin_is_named_with_its_fault(tmp_path, text, words):
    (plugin := tmp_path / "bad.py").write_text(f"from shardcheck.extending import *\n{text}")
    run = command("features", plugin=plugin)
    assert run.returncode == 2 and "bad.py" in run.stderr and words in run.stderr, run.stderr
