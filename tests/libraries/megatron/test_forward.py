"""megatron-core loads our torch_dist at any size, holds our shards, and gives transformers' logits."""

import shutil
from pathlib import Path

import pytest
import torch
from transformers import AutoModelForCausalLM

from shardcheck.forms.conversion import of_rank
from shardcheck.models.catalogue import builtin_model
from shardcheck.tensors.arrays import to_torch
from tests.helpers import python
from tests.libraries.megatron.real_models import RANKS, TOKENS
from tests.model_helpers import model_case, outcome_of, staged_model

# A model, the sizes that it is saved at, and those that it is loaded at.
RUN = [
    ("llama", "pp=2", "tp=4"),
    ("llama-deep", "tp=2,pp=3", "tp=2,pp=2,vpp=3"),
    ("qwen2-tied", "pp=2", "pp=4"),
    ("qwen2", "tp=4", "tp=2,pp=2"),
    ("qwen3", "tp=2", "tp=2,pp=2,first_stage=2"),
    ("mixtral-four-layers", "tp=2,ep=3", "pp=2,vpp=2,ep=2"),
    ("qwen3-moe", "ep=2,etp=2", "tp=2,ep=4,etp=1"),
    ("qwen3-moe-square", "pp=2,vpp=2", "ep=2,etp=2"),
    ("deepseek-v3", "pp=2,ep=4", "tp=2,ep=2"),
    ("deepseek-v3-no-query-rank", "tp=4", "tp=2,pp=2,ep=2,etp=1"),
    ("glm4-moe", "tp=2", "tp=2,pp=2,ep=2,etp=1"),
    ("gpt-oss-four-layers", "ep=3", "tp=2,pp=2,ep=2,etp=1"),
]
CHECKS = [(*check, "local") for check in RUN]
# The stand-ins for TransformerEngine cannot run, and transformers has no MTP layer to compare with.
CHECKS += [("deepseek-v3-mtp", "tp=2,ep=2", "tp=2,pp=2,ep=2,etp=1", "te"), (*RUN[-1], "te")]
SAVED_AGAIN = CHECKS[6]


def in_float32(name):
    # transformers gives MLA's two norms this epsilon, whatever the config says.
    changes = {"dtype": "float32", "torch_dtype": "float32", "rms_norm_eps": 1e-6}
    return {"config": builtin_model(name).config | changes}


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    root, cases = tmp_path_factory.mktemp("ranks"), {}
    for number, (model, saved, loaded, spec) in enumerate(CHECKS):
        forms = f"megatron-dist:{saved},spec={spec}", f"megatron:{loaded},spec={spec}"
        case, staged = staged_model(root / f"staged{number}" / "case", model, *forms, **in_float32(model))
        shutil.copytree(staged, root / str(number) / "input")
        cases[model, saved, loaded, spec] = case, root / str(number)
    (cases[SAVED_AGAIN][1] / "saved").mkdir()
    script = "tests.libraries.megatron.forward_ranks"
    # Megatron would compile its small kernels on every rank, which takes minutes.
    done = python(
        "-m", script, root, env={"TORCHDYNAMO_DISABLE": "1"}, cwd=Path(__file__).parents[3], timeout=600
    )
    assert done.returncode == 0, done.stderr[-4000:]
    return cases


@pytest.mark.parametrize("check", CHECKS, ids="-".join)
def test_it_loads_our_torch_dist_and_then_holds_our_shards(check, results):
    case, folder = results[check]
    for rank in range(RANKS):
        held, expected = torch.load(folder / f"rank{rank}.pt")["held"], of_rank(case.tensors, rank)
        torch.testing.assert_close(held, {k: to_torch(v) for k, v in expected.items()}, rtol=0, atol=0)


@pytest.mark.parametrize("check", CHECKS[: len(RUN)], ids="-".join)
def test_holding_them_it_gives_the_logits_of_transformers(check, results, tmp_path):
    _, staged = staged_model(tmp_path, check[0], **in_float32(check[0]))
    model = AutoModelForCausalLM.from_pretrained(staged / "checkpoint", attn_implementation="eager")
    with torch.no_grad():
        expected = model(TOKENS).logits
    actual = torch.load(results[check][1] / f"rank{RANKS - 1}.pt")["logits"]
    torch.testing.assert_close(actual[..., : expected.shape[-1]], expected, rtol=0, atol=2e-5)


def test_what_it_saves_is_a_right_answer(results):
    model, _, loaded, spec = SAVED_AGAIN
    case = model_case(model, "hf", f"megatron-dist:{loaded},spec={spec}", **in_float32(model))
    assert outcome_of(lambda request: results[SAVED_AGAIN][1] / "saved", case).verdict == "pass"
