"""Engines from the command line, each in a worker."""

import shlex
import sys

import pytest

from shardcheck.contract.errors import InputError
from shardcheck.runner.loading import load_engine
from tests.helpers import CHECKOUT, run_suite

EXAMPLES = {"PYTHONPATH": str(CHECKOUT / "examples")}
PYTHON = shlex.quote(sys.executable)
CONVERT = f"--impl=run:{PYTHON} -m tiny_engine {{input}} {{output}}", "--impl-reads=hf"
UNRELIABLE = """
import os, time
from tiny_engine import Model

def logits(checkpoint, token_ids):
    model = Model(checkpoint)
    if "layers.0.self_attn.q_proj.bias" in model.weights:
        raise ValueError("this engine has no biases")
    if model.head_size == 6:
        time.sleep(600)
    if len(model.weights["lm_head"]) == 53:
        os._exit(3)
    return model.forward(token_ids)
"""
CLASS = """
from tiny_engine import Model, convert

class Port:
    reads, models = "hf", ["llama-tied"]

    def convert_model(self, request):
        convert(request.checkpoint, request.output / "model.npz")

    def logits(self, checkpoint, token_ids):
        return Model(checkpoint / "model.npz").forward(token_ids)
"""
PROGRAM = """
import json, sys
from pathlib import Path
from safetensors.numpy import save_file
from tiny_engine import Model

for message in map(json.loads, sys.stdin):
    reply = {"protocol": 1, "name": "mine", "operations": ["logits"]}
    if message["op"] == "logits":
        request = json.loads(Path(message["input"], "request.json").read_text())
        logits = Model(request["checkpoint"]).forward(request["token_ids"])
        save_file({"logits": logits}, Path(message["output"], "result.safetensors"))
        reply = {"status": "ok"}
    print(json.dumps(reply), flush=True)
"""


def test_a_run_goes_on_past_an_engine_that_hangs_or_dies_and_ends_with_a_line_for_each_model(tmp_path):
    (tmp_path / "engine.py").write_text(UNRELIABLE)
    options = "--impl-engine=engine:logits", "--impl-unsupported=has no bias", "--impl-timeout=5"
    chosen = [f"--impl-select=logits/hf-{model}" for model in ("llama*", "qwen2")]
    run = run_suite(*CONVERT, *options, *chosen, "--impl-grade=values", cwd=tmp_path, env=EXAMPLES)
    verdicts = {result["model"]: result["verdict"] for result in run.results.values()}
    assert verdicts == {
        "llama": "pass",
        "llama-square": "timeout",
        "llama-tied": "crash",
        "qwen2": "unsupported",
    }
    assert run.results["logits/hf-qwen2"]["message"].endswith("ValueError: this engine has no biases")
    assert "--impl-engine=engine:logits" in run.results["logits/hf-llama"]["rerun"]
    assert run.output.partition("models that fail values:\n")[2].splitlines()[:2] == [
        "  llama-square  timeout: the engine: no answer within 5 s",
        "  llama-tied    crash: the engine: exited with status 3 without an answer",
    ]


def test_a_class_may_be_its_own_engine_and_the_grades_are_reported_apart(tmp_path):
    (tmp_path / "port.py").write_text(CLASS)
    run = run_suite("--impl=port.py:Port", "--impl-keep=kept", cwd=tmp_path, env=EXAMPLES)
    counts = [(result["grade"], result["verdict"]) for result in run.results.values()]
    assert sorted(counts) == [*[("settings", "pass")] * 3, *[("settings", "wrong")] * 3, ("values", "pass")]
    assert (tmp_path / "kept/logits/hf-llama-tied-rope_scaling.yarn/actual.safetensors").is_file()


def test_an_engine_may_be_a_program_that_speaks_the_protocol(tmp_path):
    (tmp_path / "engine.py").write_text(PROGRAM)
    options = f"--impl-engine=cmd:{PYTHON} engine.py", "--impl-select=logits/hf-llama"
    run = run_suite(*CONVERT, *options, cwd=tmp_path, env=EXAMPLES)
    assert (run.status, [*run.results]) == (0, ["logits/hf-llama"]), run.output


@pytest.mark.parametrize(
    ("option", "said"),
    [
        ("--impl-engine=llama.cpp", "--impl-engine=llama.cpp: no such engine; did you mean 'llama-cpp'"),
        ("--impl-writes=hf", "leave out --impl-writes"),
        ("--impl-unsupported=(", "is no regular expression"),
        ("--impl-output-dtype=bfloat16", "an engine needs float32"),
    ],
)
def test_a_bad_option_is_a_usage_error(option, said):
    run = run_suite(*CONVERT, "--impl-engine=os:getcwd", option)
    assert (run.status, said in run.output) == (4, True), run.output


@pytest.mark.parametrize(
    ("spec", "said"),
    [
        ("port.py", "name the function too"),
        ("absent.py:logits", "absent.py: no such file"),
        ("json:logits", "json has no 'logits'"),
        ("pathlib:Path", "is not a function"),
    ],
)
def test_an_engine_that_cannot_be_loaded_is_named_with_its_option(spec, said):
    with pytest.raises(InputError, match=f"^--engine.*{said}"):
        load_engine(spec, "--engine")
