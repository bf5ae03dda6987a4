"""`shardcheck list` and `show` on model cases."""

import json

import pytest
from click.testing import CliRunner

from shardcheck.authoring.models import making
from shardcheck.cli import build_app
from shardcheck.cli.drawing import draw_case
from tests.model_helpers import model_case

LOST_RANK = "from-dcp/to-hf-deepseek-v3-no-query-rank-world3-no-rank"


def printed(*arguments):
    return CliRunner().invoke(build_app(), arguments, catch_exceptions=False).stdout


def test_list_names_model_forms_and_defect_without_making_a_case(monkeypatch):
    monkeypatch.delattr(making, "make")
    about = "deepseek-v3-no-query-rank, dcp:world=3 -> hf. Defect: the files of ranks [2] are left out."
    assert about in printed("list", LOST_RANK)
    (listed,) = json.loads(printed("list", LOST_RANK, "--json"))
    assert (listed["source_form"], listed["target_form"]) == ("dcp:world=3", "hf")


def test_show_gives_each_ranks_tensors_by_module():
    case = model_case("llama-tied", "hf", "vllm:tp=2")
    lines = [" ".join(line.split()) for line in draw_case(case)]
    assert "tied: lm_head.weight is model.embed_tokens.weight" in lines
    assert "target: vllm:tp=2, on 2 ranks" in lines
    (fused,) = (line for line in lines if "qkv_proj" in line)
    assert fused.startswith("model.layers.*.self_attn.qkv_proj.weight 2 x ") and fused.endswith(
        "on rank 0, 1"
    )


@pytest.mark.parametrize("target", ["hf", "any"])
def test_show_says_what_is_left_out(target):
    case = model_case("llama", "hf", target, defect={"kind": "missing_tensors", "match": "*.up_proj.*"})
    assert "defect:   the tensors *.up_proj.* are left out" in draw_case(case)
