"""Runs of converters of whole models."""

import json
import shlex

import pytest

from shardcheck.contract import schemas
from shardcheck.suite.model_summary import model_lines
from tests.helpers import cli, run_suite

COPY = "--impl=run:cp -r {input} {output}"
HF = "--impl-reads=hf", "--impl-writes=hf"
# It hands back the first rank's tensors, which are whole only if it is the only one.
FIRST_RANK = """
class FirstRank:
    reads, writes, models, grades = "dcp", "hf", ["llama", "qwen2"], ("values",)

    def convert_model(self, request):
        return {name: tensor for name, tensor in request.state_dict(0).items()}
"""
ON_RANKS = """
import torch, torch.distributed as dist
from safetensors.torch import save_file

class Gather:
    reads, writes, distributed, grades = "dcp:world=2,replicas=1", "hf", True, ("values",)

    def convert_model(self, request):
        ranks = [None] * request.world_size
        dist.all_gather_object(ranks, request.state_dict(request.rank))
        whole = {name: torch.cat([held[name] for held in ranks]) for name in ranks[0]}
        name = request.document["model_name"]
        if name == "llama-square":
            return {key: tensor + request.rank for key, tensor in whole.items()}
        if name == "llama-deep" and request.rank == 1:
            request.state_dict(1)["model.norm.weight"].zero_()
        if name == "llama-many-heads":
            return whole
        if request.rank == 0:
            save_file(whole, request.output / "model.safetensors")
"""


def test_a_copy_passes_every_valid_case_from_hf_to_hf():
    run = run_suite(COPY, *HF)
    schemas.validate(run.report, "report", "the report")
    results = run.results.values()
    assert {(bool(result["codes"]), result["verdict"]) for result in results} == {
        (False, "pass"),
        (True, "accepted"),
    }
    assert 20 < len(results) <= 110
    assert {result["source_form"] for result in results} == {"hf", "hf:files=3"}
    assert {result["target_form"] for result in results} == {"hf"}
    assert "models that pass every valid case: deepseek-v3, " in run.output
    assert all("the config" in result["judged"] for result in results if result["verdict"] == "pass")
    assert "judged in the passes: the weights (" in run.output


def test_options_pin_sizes_and_models_and_a_made_case_can_be_rerun_or_listed(tmp_path):
    options = COPY, "--impl-reads=hf:files=2", "--impl-writes=hf", "--impl-output-dtype=float16"
    models = "--impl-model=qwen2-tied", "--impl-model=llama-square"
    run = run_suite(*options, *models, "--impl-write-known-failures=known.toml", cwd=tmp_path)
    assert {result["model"] for result in run.results.values()} == {"qwen2-tied", "llama-square"}
    assert {result["source_form"] for result in run.results.values()} == {"hf:files=2"}
    wrong = next(result for result in run.results.values() if result["verdict"] == "wrong")
    assert "model.norm.weight" in wrong["wrong_tensors"]
    assert run_suite(*shlex.split(wrong["rerun"])[1:]).verdicts == {wrong["case"]: "wrong"}
    known = "--impl-known-failures=known.toml", "--impl-min-pass=0"
    assert run_suite(*options, models[0], *known, cwd=tmp_path).status == 0


def test_a_class_declares_its_forms_and_the_summary_names_the_setting(tmp_path):
    (tmp_path / "mine.py").write_text(FIRST_RANK)
    run = run_suite("--impl=mine.py:FirstRank", "--impl-grade=values", cwd=tmp_path)
    for result in run.results.values():
        assert result["model"].startswith(("llama", "qwen2"))
        assert (result["verdict"] == "pass") == (result["source_form"] == "dcp:world=1,replicas=1")
    assert "wrong, only when `world` > 1\n" in run.output
    hello = json.loads(
        cli("serve", "mine.py:FirstRank", input='{"op":"hello","protocol":1}', cwd=tmp_path).stdout
    )
    assert (hello["reads"], hello["writes"], hello["operations"]) == ("dcp", "hf", ["convert_model"])


def test_a_converter_on_ranks(tmp_path):
    (tmp_path / "mine.py").write_text(ON_RANKS)
    models = [f"--impl-model=llama-{name}" for name in ("square", "deep", "many-heads")]
    run = run_suite(
        "--impl=mine.py:Gather", *models, "--impl-model=qwen2-square", "-m", "values", cwd=tmp_path
    )
    assert {result["model"]: result["verdict"] for result in run.results.values()} == {
        **dict.fromkeys(["qwen2-square", "llama-many-heads"], "pass"),
        **dict.fromkeys(["llama-square", "llama-deep"], "wrong"),
    }


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "say which form cp reads: give --impl-reads=FORM. The forms are hf, "),
        (["--impl-reads=dpc", HF[1]], "did you mean 'dcp'? The forms are hf, "),
        (["--impl-reads=dcp:tp=2", HF[1]], "no setting 'tp'; its settings are world, replicas"),
        ([*HF, "--impl-model=lama"], "did you mean 'llama'? The models are llama, "),
        (["--impl-reads=dcp:world=3,replicas=2", HF[1]], "3 ranks do not divide into 2 replicas"),
        ([*HF, "--impl-output-dtype=bf16"], "the dtypes are float16, bfloat16"),
        ([*HF, "--impl=run:cp {inputs} {output}"], "there is no {inputs}"),
        ([*HF, "--impl=run:"], "needs a program"),
    ],
)
def test_a_usage_error_says_what_there_is(arguments, message):
    run = run_suite(COPY, *arguments)
    assert (run.status, message in run.output, "Traceback" in run.output) == (4, True, False), run.output


def test_only_a_converter_takes_forms(suite):
    assert "does not offer convert_model, which --impl-reads" in suite(*HF).output


@pytest.mark.parametrize(
    ("fails", "expected"),
    [
        (lambda model, world, to: world > 1, "wrong, only when the source's `world` > 1"),
        (lambda model, world, to: to == 1, "wrong, only when the target's `world` < 2"),
        (lambda model, world, to: world == 3, "wrong, only when the source's `world` is 3"),
        (lambda model, world, to: model == "b", "wrong, only for b"),
        (lambda model, world, to: model == "b" and world > 2, "only for b and when the source's `world` > 2"),
        (lambda model, world, to: model == "b" and world == to, "`world` < 3 (2 such cases pass)"),
        (lambda model, world, to: True, "  wrong"),
    ],
)
def test_the_summary_says_only_what_every_failure_shares(fails, expected):
    results = [
        {"case": f"{model}{world}{to}", "model": model, "codes": [], "features": [], "message": "Why."}
        | {"source_form": f"dcp:world={world}", "target_form": f"dcp:world={to}"}
        | {"verdict": "wrong" if fails(model, world, to) else "pass"}
        for model in "abc"
        for world in (1, 2, 3, 4)
        for to in (1, 2)
    ]
    assert [*model_lines(results)][1].endswith(expected)


def test_the_summary_blames_a_setting_before_one_that_only_defaults_to_it():
    results = [
        {
            "case": f"tp{tp}",
            "model": "a",
            "codes": [],
            "features": [],
            "source_form": f"megatron:tp={tp}",
            "target_form": "hf",
        }
        | {
            "verdict": "wrong" if tp > 1 else "pass",
            "message": "Why.\nlikely cause: this\nlikely cause: that",
        }
        for tp in (1, 2, 4)
    ]
    lines = [*model_lines(results)]
    assert lines[1].endswith("only when `tp` > 1") and "    2  that" in lines


def test_a_named_model_gets_cases_whatever_its_dtype_or_size():
    models = ["llama-square", "llama-tied", "qwen2", "llama-blocks"]
    named = (f"--impl-model={name}" for name in models)
    run = run_suite(COPY, "--impl-reads=hf:files=1", "--impl-writes=any", *named, "--impl-grade=values")
    judged = {r["model"] for r in run.results.values() if r["verdict"] in ("pass", "unproven")}
    assert judged >= {*models, "qwen2-tied", "qwen2-square"}


def test_a_named_model_that_can_have_no_case_stops_the_run():
    run = run_suite(COPY, HF[0], "--impl-writes=megatron:ep=2", "--impl-model=mixtral", "--impl-model=qwen2")
    assert (run.status, "for the model qwen2" in run.output) == (4, True)


def test_the_answers_files_are_kept_and_replace_the_last_runs(tmp_path):
    (tmp_path / "llama.toml").write_text(
        'operation = "convert_model"\npurpose = "A test."\nmodel = "llama"\nsource = "hf"\ntarget = "hf"'
    )
    assert cli("new", "llama.toml", "--out", "cases", cwd=tmp_path).returncode == 0
    kept = tmp_path / "kept/custom/llama/output"
    kept.mkdir(parents=True)
    (kept / "stale").touch()
    script = "mkdir {output}; cd {output}; ln -s {input}/config.json; ln -s . l; mkfifo p; >log; false"
    run_suite(f"--impl=run:sh -c '{script}'", *HF, "--impl-cases=cases", "--impl-keep=kept", cwd=tmp_path)
    assert {str(path.relative_to(kept)) for path in kept.rglob("*")} == {
        *("converted", "converted/config.json", "converted/log")
    }
    assert json.loads((kept / "converted/config.json").read_text())["model_type"] == "llama"


def test_a_generated_failure_keeps_its_answer_too(tmp_path):
    command = "--impl=run:cp -r {model} {output}"
    fuzzing = "--impl-fuzz=1", "-k", "fuzz", "--impl-grade=values", "--impl-model=llama-square"
    run = run_suite(command, *HF, *fuzzing, "--impl-keep=kept", cwd=tmp_path)
    assert len([*tmp_path.glob("kept/fuzz/*/output/converted/config.json")]) == 1, run.output
