import json

import numpy as np
import pytest

from shardcheck.impls.llama_cpp import command, finding
from shardcheck.tensors import gguffile
from tests.helpers import CHECKOUT, cli, python, run_suite

pytestmark = pytest.mark.usefixtures("set_up")
PLAIN = CHECKOUT / "cases/adapter-load/gguf-plain/input"
ADAPTER = (PLAIN / "adapter.gguf").read_bytes()
BASE = json.loads((PLAIN / "request.json").read_text())["base"]


def test_the_suite_passes_but_for_the_known_failures():
    run = run_suite("--impl=llama-cpp", "--impl-min-pass=24")
    assert run.status == 0, run.output
    assert run.verdicts["adapter-load/gguf-plain-cut-in-last-tensor"] == "accepted"
    loads = [r for r in run.results.values() if r["operation"] == "load_adapter" and "gguf" in r["features"]]
    assert [result["case"] for result in loads if result["verdict"] in ("unsupported", "unproven")] == []


def test_a_second_set_up_does_nothing():
    done = cli("setup-llama-cpp", env={"PATH": ""})
    assert (done.returncode, done.stdout) == (0, f"--impl=llama-cpp is ready: {command()[0]}\n")


def test_it_builds_against_the_prefix_that_the_setting_names(tmp_path):
    installed = finding.find_llama_cpp()
    prefix = tmp_path / "my llama, built"
    prefix.symlink_to(installed.prefix)
    settings = {
        "LLAMA_CPP_PREFIX": str(prefix),
        "XDG_CACHE_HOME": str(tmp_path / "cache"),
        "CONDA_PREFIX": str(finding.find_json(installed).parent),
    }
    select = "--impl=llama-cpp", "--impl-select=adapter-load/gguf-plain"
    before = run_suite(*select, env=settings)
    assert before.status == 4 and "run `shardcheck setup-llama-cpp`" in before.output
    done = cli("setup-llama-cpp", env=settings)
    assert done.stdout.startswith(f"Building against the llama.cpp in {prefix}\n"), done.stderr
    after = run_suite(*select, env=settings)
    assert after.status == 0, after.output
    assert after.verdicts == {"adapter-load/gguf-plain": "pass"}


@pytest.mark.parametrize(
    ("fields", "status", "message"),
    [
        ({"base_file": "absent.gguf"}, "error", "the base model did not load"),
        ({"base": {"architecture": "llama"}}, "error", "vocab_size"),
        ({"base": BASE, "logits_after": [10**6]}, "error", "decoding with it failed"),
        ({"base": BASE | {"architecture": "gemma"}}, "unsupported", "needs a llama base"),
        ({"base": BASE, "container": "peft"}, "unsupported", "only a GGUF file"),
    ],
)
def test_trouble_outside_the_loader_is_never_a_refusal(ask, fields, status, message):
    reply, _ = ask(ADAPTER, **fields)
    assert reply.status == status and message in reply.message
    assert ask(ADAPTER, base=BASE)[0].status == "ok"


def test_a_refusal_may_quote_bytes_that_are_not_text(ask):
    reply, _ = ask(ADAPTER.replace(b"lora_a", b"lora\xff\n"), base=BASE)
    assert reply.status == "refused" and "unexpected suffix" in reply.message


def test_the_answer_is_what_was_loaded_and_not_what_the_file_holds(loaded):
    tensors = gguffile.decode(ADAPTER).tensors
    last = list(tensors)[-1]
    seen = loaded(ADAPTER[:-40], base=BASE)[last.replace("weight.lora_b", "B")].numpy()
    assert seen.shape == tensors[last].shape
    assert np.array_equal(seen[0], tensors[last][0]) and not np.array_equal(seen[-1], tensors[last][-1])


def test_the_finding_still_holds():
    prefix = str(finding.find_llama_cpp().prefix)
    done = python(CHECKOUT / "findings/llama_cpp_tied_embedding_aborts.py", env={finding.SETTING: prefix})
    assert done.returncode == 1, done.stdout + done.stderr
    assert "own head: expected exit status 0, actual 0" in done.stdout and "ggml_can_mul_mat" in done.stdout
