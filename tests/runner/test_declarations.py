"""An implementation that declares its own mapping or cast."""

from contextlib import closing
from types import SimpleNamespace

import pytest
import torch

import shardcheck
from shardcheck import reference
from shardcheck.contract.errors import InputError
from shardcheck.runner.clients import InProcess, Limits, local
from shardcheck.runner.declarations import refuse_unused
from shardcheck.runner.running import Runner
from tests.helpers import cases_of, outcomes, run_suite
from tests.model_helpers import model_case, outcome_of

ROWS = {"mesh": {"tp": 2}, "shard": [{"match": "*", "dims": {"tp": 0}}]}
CASES = cases_of(
    {
        "tensors": {"w": [20, 20], "steps": {"shape": [2], "dtype": "int64"}},
        "source": ROWS,
        "defect": [
            {"kind": "drop_fragment", "fragment": "w@1"},
            {"kind": "edit_target", "target": "rank0/w", "set": {"dtype": "float16"}},
        ],
    }
)


class Converter:
    statements = "# Its own mapping.\nw^T -> kernel"
    output_dtype = torch.bfloat16

    def reshard(self, request):
        first, second = request.state_dict(0), request.state_dict(1)
        w, steps = (torch.cat([first[name], second[name]]) for name in ("w", "steps"))
        return {"rank0/kernel": self.turn(w).bfloat16(), "rank0/steps": steps}

    def turn(self, w):
        return w.T


def test_the_oracle_works_out_the_answer_from_the_source():
    class Forgetful(Converter):
        def turn(self, w):
            return w

    assert outcomes(Converter, CASES[:1])["custom/case"].verdict == "pass"
    assert outcomes(Forgetful, CASES[:1])["custom/case"].cause == "permuted"


def test_a_defect_in_the_source_still_counts_and_one_in_the_targets_does_not():
    class Obedient:
        statements = ("w^T -> kernel",)
        reshard = staticmethod(reference.reshard)

    assert [outcome.verdict for outcome in outcomes(Obedient, CASES).values()] == [
        "pass",
        "pass",
        "unsupported",
    ]


def test_an_output_keeps_the_cases_cuts_where_its_name_and_shape_fit():
    wanted = []

    class Spy:
        statements = ("w^T -> w",)

        def reshard(self, request):
            wanted.extend(sorted((target.payload_key, target.element_extent) for target in request.targets))
            return reference.reshard(request)

    for shape in ([4, 4], [4, 2]):
        (case,) = cases_of({"tensors": {"w": shape}, "target": ROWS})
        assert outcomes(Spy, [case])[case.id].verdict == "pass"
    assert wanted == [("rank0/w", (2, 4)), ("rank1/w", (2, 4)), ("rank0/w", (2, 4))]


def test_statements_that_fit_no_case_fail_the_run(tmp_path):
    source = "class Mine:\n    statements = ['model.wieght -> w']\n    def reshard(self, request): ..."
    (tmp_path / "mine.py").write_text(source)
    run = run_suite("--impl=mine.py:Mine", "--impl-select=even/rows-2-to-[14]", cwd=tmp_path)
    assert run.status == 4
    assert "fit none of 2 cases" in run.output and "did you mean 'model.weight'" in run.output


@pytest.mark.parametrize(
    ("operation", "key", "value"),
    [
        ("convert_model", "statements", "a -> b"),
        ("convert_model", "models", []),
        ("plan", "statements", "a -> b"),
        ("merge_adapter", "output_dtype", "float16"),
        ("reshard", "reads", "hf"),
        ("reshard", "writes", ["hf"]),
        ("reshard", "models", "llama"),
    ],
)
def test_a_declaration_that_nothing_uses_is_refused(operation, key, value):
    with pytest.raises(InputError, match=f"`{key}`"):
        refuse_unused(InProcess(SimpleNamespace(**{operation: print, key: value})).greeting)


def test_statements_for_reshard_earn_no_pass_on_a_model():
    outcome = outcome_of(lambda r: r.checkpoint, model_case("llama"), reshard=print, statements="a -> b")
    assert (outcome.verdict, "statements" in outcome.message) == ("unsupported", True)


def test_check_refuses_what_it_would_ignore():
    recipe = {"operation": "convert_model", "model": "llama", "source": "hf", "target": "hf"}
    with pytest.raises(TypeError, match="sizes="):
        shardcheck.check(print, recipe, sizes={8: 4})
    with pytest.raises(InputError, match="`output_dtype`"):
        shardcheck.check(print, {"operation": "manifest", "tensors": {"w": [2]}}, output_dtype="float16")


def test_what_a_distributed_class_declares_too_late_is_not_ignored(tmp_path):
    source = "class {}:\n    {}\n    def __init__(self): self.{}\n    def reshard(self, request): ...\n"
    (tmp_path / "late.py").write_text(
        source.format("Local", "", "distributed = True")
        + source.format("Casts", "distributed = True", "output_dtype = 'float16'")
    )
    with pytest.raises(InputError, match="`distributed` on the class"):
        local(f"{tmp_path}/late.py:Local", Limits())
    (case,) = cases_of({"tensors": {"w": [2]}})
    with closing(local(f"{tmp_path}/late.py:Casts", Limits())) as client:
        messages = {Runner(client, {}).run(case).message for _ in range(2)}
    assert messages == {"set `output_dtype` on the class, not on its instance"}
