"""Recipes with statements, the judge of plans, and the frozen cases."""

import numpy as np
import pytest

from shardcheck import Refusal, reference
from shardcheck.authoring.transforms import cast_is_portable
from shardcheck.contract import schemas
from shardcheck.contract.errors import InputError
from shardcheck.contract.operations import RawRequest
from shardcheck.corpus.discovery import case_folders, load_folder
from shardcheck.corpus.features.opt_in import OPT_IN
from shardcheck.corpus.staging import staged
from shardcheck.impls.reference import Reference
from shardcheck.mutants.bugs.companions import CompanionMover
from shardcheck.mutants.bugs.plans import PlanMaker
from shardcheck.mutants.bugs.shaping_statements import Shaper
from shardcheck.mutants.bugs.statement_base import Converter
from shardcheck.reference.transforms import answer_plan
from tests.helpers import CHECKOUT, cases_of, outcomes

HALVES = {"mesh": {"tp": 2}, "shard": [{"match": "*", "dims": {"tp": 0}}]}


@pytest.fixture(scope="module")
def frozen():
    families = ("transforms", "fused", "models-converted", "plan")
    return [
        case
        for name in families
        for folder in case_folders(CHECKOUT / "cases" / name)
        for case in load_folder(folder)
    ]


@pytest.mark.parametrize(
    ("implementation", "operations"),
    [(Reference, ("reshard", "plan")), (Converter, ("reshard",)), (PlanMaker, ("plan",))],
)
def test_the_reference_and_the_bases_of_the_seeded_bugs_pass(frozen, implementation, operations):
    judged = outcomes(implementation, [case for case in frozen if case.operation in operations])
    assert len(judged) > 50
    assert {name: outcome.message for name, outcome in judged.items() if outcome.verdict != "pass"} == {}


@pytest.mark.parametrize(("family", "base"), [("shapes", Shaper), ("companions", CompanionMover)])
def test_the_opt_in_families_pass_and_are_opt_in(family, base):
    cases = [case for folder in case_folders(CHECKOUT / "cases" / family) for case in load_folder(folder)]
    assert len(cases) > 20 and all(OPT_IN & case.features for case in cases)
    for implementation, asked in ((Reference, cases), (base, [c for c in cases if c.operation == "reshard"])):
        judged = outcomes(implementation, asked)
        assert {name: outcome.message for name, outcome in judged.items() if outcome.verdict != "pass"} == {}


def test_the_companion_of_an_unwanted_output_is_no_extra_tensor():
    class Halving:
        features = ("standard", "companions")

        def reshard(self, request):
            state, (rule,) = request.state_dict(0), request.companions
            parts = dict(zip("xy", state["a"].chunk(2), strict=True))
            return request.answer(parts | {rule.key(name): state["a_scale"] for name in parts})

    recipe = {
        "tensors": {"a": [2], "a_scale": []},
        "statements": ["a -> x, y, axis=0"],
        "wanted": ["x", "x_scale"],
    }
    (outcome,) = outcomes(
        Halving, cases_of(recipe | {"companions": [{"of": "*", "name": "*_scale"}]})
    ).values()
    assert outcome.verdict == "pass", outcome.message


def test_every_case_with_statements_says_so_and_every_defect_is_structure(frozen):
    for case in frozen:
        assert ("statements" in case.features) == bool(case.request["statements"]), case.id
        assert case.grade == ("structure" if case.codes else "values"), case.id


def test_a_bad_statement_is_refused_before_any_file_is_read(frozen, tmp_path):
    invalid = [case for case in frozen if case.codes and case.operation == "reshard"]
    assert len(invalid) >= 25
    for case in invalid:
        with pytest.raises(Refusal) as caught:
            reference.reshard(RawRequest(tmp_path, case.request))
        assert caught.value.code in case.codes, case.id


def test_steps_follow_a_defect_or_are_left_out():
    defects = [
        {"kind": "edit_statement", "name": "other", "line": 1, "to": "z -> b"},
        {"kind": "edit_statement", "name": "broken", "line": 1, "to": "a b"},
        {"kind": "edit_request", "name": "malformed", "set": {"statements": "a -> b"}},
    ]
    cases = cases_of({"tensors": {"a": [2]}, "statements": ["a -> b"], "defect": defects})
    assert [[step["inputs"] for step in case.request.get("steps", ())] for case in cases] == [
        [["a"]],
        [["z"]],
        [],
        [],
    ]
    assert [case.codes for case in cases[1:3]] == [("invalid_statement",)] * 2
    assert "invalid_document" in cases[3].codes


@pytest.mark.parametrize(
    ("recipe", "words"),
    [
        (
            {
                "tensors": {"a": {"shape": [12], "values": "awkward"}},
                "statements": ["a -> b, dtype='float16'"],
            },
            "libraries differ",
        ),
        ({"statements": ["a -> b", "a -> _"]}, "removed, but also used"),
        ({"statements": ["a -> b, fused_ffn"], "source": HALVES}, "not an even tiling"),
        (
            {"tensors": {"{a,a.w_0}": [2]}, "statements": ["a -> b, dtype='float16'"]},
            "optimizer state is cast",
        ),
        (
            {"tensors": {"{a,b}": [1], "{a,b}.beta1_pow_acc_0": [1]}, "statements": ["a, b -> c, axis=0"]},
            "differ",
        ),
        ({"statements": ["aa -> b"]}, "line 1, column 1: there is no 'aa'; did you mean 'a'"),
        ({"statements": ["a -> b"], "wanted": ["bb"]}, "did you mean 'b'"),
        (
            {"statements": ["a -> b"], "defect": {"kind": "edit_statement", "line": 2, "to": ""}},
            "there are 1 statements",
        ),
    ],
)
@pytest.mark.parametrize("operation", ["reshard", "plan"])
def test_a_recipe_on_an_open_point_or_with_a_mistake_is_refused(operation, recipe, words):
    with pytest.raises(InputError, match=words):
        cases_of({"operation": operation, "tensors": {"a": [2, 4]}, **recipe})


@pytest.mark.parametrize(
    ("values", "dtype", "portable"),
    [
        (np.float32([1e38, -0.0, 1e-45]), "float16", True),
        (np.float32([np.nan]), "bfloat16", False),
        (np.float32([np.inf]), "bfloat16", False),
        (np.float32([448]), "float8_e4m3fn", True),
        (np.float32([449]), "float8_e4m3fn", False),
        (np.float64([0.5]), "bfloat16", True),
        (np.float64([0.1]), "bfloat16", False),
        (np.int64([2**24]), "float32", True),
        (np.int64([2**60 + 1]), "float32", False),
    ],
)
def test_which_casts_libraries_agree_on(values, dtype, portable):
    assert cast_is_portable(values, dtype) == portable


def entry(target=([0, 0], [2, 2]), source=([0, 0], [2, 2]), operations=("[1, 0]",), key="a", to="b"):
    boxes = ({"key": name, "offset": box[0], "extent": box[1]} for name, box in ((to, target), (key, source)))
    return dict(zip(("target", "source"), boxes, strict=True)) | {"postprocess": list(operations)}


ROWS = [entry(([n, 0], [1, 2]), ([0, n], [2, 1])) for n in (1, 0)]


@pytest.mark.parametrize(
    ("plan", "verdict", "words"),
    [
        ([entry()], "pass", ""),
        (ROWS, "pass", ""),
        (
            [
                entry(operations=["[]", "float64", "[0,1]", "float32"]),
                entry(([0, 0], [0, 2]), ([0, 0], [2, 0])),
            ],
            "pass",
            "",
        ),
        ([entry(operations=[])], "wrong", "differ"),
        (ROWS[:1], "wrong", "writes element [0, 0] of 'b' never"),
        ([], "wrong", "never"),
        ([entry(), ROWS[0]], "wrong", "writes element [1, 0] of 'b' 2 times"),
        (
            [entry(source=([1, 0], [2, 2]))],
            "wrong",
            "reads [1:3, 0:2] of 'a', which is not within [0:2, 0:2]",
        ),
        ([entry(target=([0, 1], [2, 2]))], "wrong", "writes [0:2, 1:3]"),
        ([entry(source=([0, 0], [2, 1]))], "wrong", "puts [1, 2] elements into a box of [2, 2]"),
        ([entry(source=([0], [2]))], "wrong", "does not have 2 axes"),
        ([entry(key="b")], "wrong", "not a source"),
        ([entry(to="a")], "wrong", "writes to 'a'"),
        ([entry(operations=["[1, 0]", "float16"])], "wrong", "ends as float16"),
        *(
            ([entry(operations=[text])], "wrong", "no cast or permutation")
            for text in ("[1, 1]", "T", "7", "[1.0, 0]", "{}")
        ),
        ([{"target": 1}], "crash", "not plans"),
        (None, "wrong", "there is no plan"),
    ],
)
def test_a_plan_is_judged_by_running_it(plan, verdict, words):
    class Fixed:
        def plan(self, request):
            return {"plans": {} if plan is None else {"b[0:2, 0:2]": plan}}

    cases = cases_of({"operation": "plan", "tensors": {"a": [2, 2]}, "statements": ["a^T -> b"]})
    (outcome,) = outcomes(Fixed, cases).values()
    assert (outcome.verdict, words in outcome.message) == (verdict, True), outcome.message


def test_plan_requests_and_answers_fit_their_schemas(frozen):
    for case in (case for case in frozen if case.operation == "plan" and not case.codes):
        schemas.validate(case.request, "request-plan", case.id)
        with staged(case) as stage:
            (stage.input / "data.safetensors").unlink()
            schemas.validate(answer_plan(RawRequest.read(stage.input)), "request-plan#/$defs/answer", case.id)
