"""--impl-write-mapping and --impl-mapping, on a converter's own command line."""

import runpy
import shlex
import sys
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest

from shardcheck.runner.clients import InProcess
from shardcheck.runner.engines import EngineRunner, with_engine
from shardcheck.runner.mappings import lessons
from tests.engine_helpers import cases_of
from tests.helpers import CHECKOUT, run_suite

SCRIPT = """
import sys
import numpy as np
from safetensors.numpy import load_file

state = load_file(sys.argv[1] + "/model.safetensors")
for gate in [name for name in state if "gate_proj" in name and sys.argv[3:]]:
    state[gate], state[up] = state[up := gate.replace("gate_proj", "up_proj")], state[gate]
state = {name: t.T if "proj" in name else t + np.float32("norm" in name) for name, t in state.items()}
np.savez(sys.argv[2] + ".npz", **state)
"""


@pytest.fixture
def run(tmp_path):
    (tmp_path / "convert.py").write_text(SCRIPT)

    def run(*options, bug=""):
        impl = f"--impl=run:{shlex.quote(sys.executable)} convert.py {{input}} {{output}} {bug}"
        chosen = "--impl-reads=hf:files=1", "--impl-model=qwen2-square", "--impl-grade=values"
        return run_suite(impl, *chosen, *options, cwd=tmp_path)

    return run


def verdicts(done):
    return {result["verdict"] for result in done.results.values()}


def test_from_unproven_to_pinned(run, tmp_path):
    first = run("--impl-writes=any")
    assert (first.status, verdicts(first)) == (1, {"unproven"})
    assert "model.norm.weight -> model.norm.weight, add=1" in first.output
    assert "run once with --impl-write-mapping=DIR" in first.output

    (tmp_path / "m").mkdir()
    (other := tmp_path / "m/llama.mapping").write_text("others kept")
    assert run("--impl-write-mapping=m").status == 0 and other.read_text() == "others kept"
    pinned, wrong = run("--impl-mapping=m"), run("--impl-mapping=m", bug="swap")
    assert (pinned.status, verdicts(pinned)) == (0, {"pass"})
    assert verdicts(wrong) == {"wrong"} and "gate_proj" in wrong.output and "--impl-mapping=m" in wrong.output

    file = tmp_path / "m/qwen2.mapping"
    file.write_text(file.read_text().replace("add=1", "add=hiden_size"))
    mistyped = run("--impl-mapping=m")
    assert mistyped.status == 4 and "qwen2.mapping: line" in mistyped.output
    assert "did you mean 'hidden_size'" in mistyped.output


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--impl-mapping=nowhere"], "nowhere: there is no such folder"),
        (["--impl-write-mapping=m", "--impl-writes=hf"], "leave out --impl-writes"),
    ],
)
def test_bad_options(run, options, message):
    done = run(*options)
    assert done.status == 4 and message in done.output


def test_with_an_engine_only_what_gives_right_logits_is_written(tmp_path):
    example = runpy.run_path(str(CHECKOUT / "examples/tiny_engine.py"))

    def convert(request, swaps=False):
        example["convert"](request.checkpoint, file := request.output / "model.npz")
        with np.load(file) as stored:
            arrays = dict(stored)
        for name in (name for name in [*arrays] if swaps and "k_proj" in name):
            arrays[name], arrays[other] = arrays[other := name.replace("k_proj", "v_proj")], arrays[name]
        np.savez(file, **arrays)
        return file

    def logits(checkpoint, token_ids):
        return example["Model"](checkpoint).forward(token_ids)

    def runner_of(function):
        client = InProcess(SimpleNamespace(convert_model=function, logits=logits, reads="hf"))
        client.greeting = with_engine(client.greeting, None)
        return EngineRunner(client, client, {})

    def learn(runner):
        return next(lessons(runner, [case], {case.id: runner.run(case).verdict}))

    case, runner = cases_of("llama")[None], runner_of(convert)
    assert learn(runner_of(partial(convert, swaps=True))).reason.endswith("is wrong")
    # The converter keeps biases, and the engine would not add them.
    text = learn(runner).text
    assert "require not attention_bias\n" in text

    # Right logits do not excuse an answer that is not what is pinned.
    runner.mapping = tmp_path / "llama.mapping"
    for lines, verdict in ((text, "pass"), (text + "model.norm.weight -> norm", "wrong")):
        runner.mapping.write_text(lines)
        assert runner.run(case).verdict == verdict
