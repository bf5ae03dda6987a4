"""Experts that are padded for a kernel, engines that sleep, and who gets such cases."""

import numpy as np
import pytest
import torch

from shardcheck.authoring.sweeps.choosing import model_cases
from shardcheck.corpus.discovery import load_corpus
from shardcheck.forms.form import Form
from shardcheck.models.catalogue import builtin_model, describe
from shardcheck.reference.models.converting import convert_model
from shardcheck.tensors.evaluation import Evaluator
from tests.helpers import CHECKOUT, run_suite
from tests.model_helpers import model_case, outcome_of


def test_each_rank_pads_its_own_rows_of_gate_and_up_and_its_columns_of_down():
    model = describe({**builtin_model("mixtral").config, "intermediate_size": 6})
    rows = np.arange(1, 7, dtype=np.float32)
    arrays = {
        name: np.broadcast_to(rows if ".w2." in name else rows[:, None], tensor.shape)
        for name, tensor in model.tensors.items()
        if ".experts." in name
    }
    module = "model.layers.0.block_sparse_moe.experts.routed_experts"
    ranks = Form.parse("vllm:tp=2,pad_experts=4").hold(model).ranks
    for held, wanted in zip(ranks, ([1, 2, 3, 0], [4, 5, 6, 0]), strict=True):
        assert Evaluator(arrays)(held[f"{module}.w13_weight"])[0, :, 0].tolist() == wanted * 2
        assert Evaluator(arrays)(held[f"{module}.w2_weight"])[0, 0].tolist() == wanted


def test_a_loader_gets_padded_experts_or_a_tower_only_if_it_asks():
    frozen = load_corpus([CHECKOUT / "cases/from-hf"]).cases.values()
    chosen, made = model_cases(frozen, Form.parse("hf"), Form.parse("vllm"))
    assert not [case.id for case in (*chosen, *made) if "pad_experts" in case.id or "qwen3-vl" in case.id]
    assert model_cases([], Form.parse("hf"), Form.parse("vllm"), [builtin_model("qwen3-vl")])[1]


def test_an_interrupted_save_takes_the_place_of_no_other_case():
    frozen, forms = (
        load_corpus([CHECKOUT / "cases/interrupted"]).cases.values(),
        map(Form.parse, ("zero-universal", "hf")),
    )
    assert model_cases(frozen, *forms, [builtin_model("llama")])[1]


@pytest.mark.parametrize(
    ("buffers", "verdict"),
    [
        ({}, "pass"),
        ({"fresh/table": 1, "woken/table": 1}, "pass"),
        ({"fresh/table": 1, "woken/table": 0}, "wrong"),
        ({"fresh/table": 1}, "wrong"),
    ],
)
def test_a_woken_engine_has_the_buffers_of_a_fresh_one(buffers, verdict):
    def convert(request):
        assert request.sleeps and request.previous
        more = {name: torch.tensor([value]) for name, value in buffers.items()}
        return [held | more for held in convert_model(request)]

    case = model_case("llama", target="vllm:tp=2", reload=True, sleep=True)
    outcome = outcome_of(convert, case, features=["reload", "sleep"])
    assert outcome.verdict == verdict, outcome.message
    if verdict == "pass":
        assert "the buffers" in (outcome.judged if buffers else outcome.not_judged)
    else:
        assert "table" in outcome.message and outcome.cause == "lost_in_sleep"
    assert outcome_of(convert, case, features=["standard", "reload"]).verdict == "unsupported"


def test_an_interrupted_save_is_only_for_those_who_declare_it_and_read_files():
    defect = {"kind": "unfinished_file", "match": "*.index.json"}
    case = model_case("llama", "hf:files=3", interrupted=True, defect=defect)
    declared = {"features": ["interrupted"]}
    assert outcome_of(lambda request: request.checkpoint, case, **declared).verdict == "accepted"
    assert outcome_of(lambda request: request.checkpoint, case).verdict == "unsupported"
    assert outcome_of(lambda request: request.state_dict(0), case, **declared).verdict == "unsupported"


def test_a_command_asks_for_interrupted_saves_by_an_option():
    copy = "--impl=run:cp -r {input}/. {output}", "--impl-reads=hf", "--impl-writes=hf"
    run = run_suite(*copy, "--impl-refuses-interrupted", "--impl-select=interrupted/*")
    assert sorted(run.verdicts.values()) == ["accepted"] * 3 + ["pass"]
    assert "--impl-refuses-interrupted" in run.output


@pytest.mark.parametrize(
    ("reads", "writes", "model", "count"),
    [
        ("hf", "hf", "qwen2-tied", 3),
        ("hf:files=2", "megatron", "llama-tied", 3),
        ("vllm:pp=2", "hf", "llama", 2),
    ],
)
def test_interrupted_saves_are_made_for_other_models_sizes_and_targets(reads, writes, model, count):
    forms = f"--impl-reads={reads}", f"--impl-writes={writes}", f"--impl-model={model}"
    run = run_suite("--impl=reference", *forms, "--impl-refuses-interrupted", "--impl-select=*-interrupted*")
    assert [*run.verdicts.values()] == ["pass"] * (count + 1), run.output


def test_asking_for_interrupted_saves_is_an_error_where_there_are_none():
    forms = "--impl-reads=hf:files=1", "--impl-writes=hf", "--impl-model=llama-tied"
    run = run_suite("--impl=reference", *forms, "--impl-refuses-interrupted")
    assert run.status == 4 and "would add no case" in run.output
