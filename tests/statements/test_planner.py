"""The public planner."""

import json
import re

import msgspec
import pytest

from shardcheck.contract.errors import Refusal
from shardcheck.contract.operations import RawRequest
from shardcheck.layouts.layout import parse_layout
from shardcheck.reference.transforms import Box, Entry, Planner, Sharded, answer_plan, output_tensors
from shardcheck.statements import Step, expand
from shardcheck.tensors.boxes import TensorInfo
from tests.helpers import CHECKOUT


def matrix(rows, columns, dtype="float32"):
    return Sharded((rows, columns), dtype)


def vector(size, ranks=1):
    return Sharded((size,), "float32", [Box((n * size // ranks,), (size // ranks,)) for n in range(ranks)])


def elements(planner, key):
    """Of a vector, each as its source's name and index."""
    plan = planner.plan(key)
    return " ".join(
        f"{e.source}{n}" for e in plan for n in range(e.source_box.offset[0], e.source_box.stop[0])
    )


def test_a_box_is_traced_through_a_chain():
    statements = ["left, right -> w, axis=1", "w -> w, dtype='float32'", "w^T -> x, y, axis=1"]
    planner = Planner(statements, dict.fromkeys(["left", "right"], matrix(2, 2)), {"y": matrix(4, 1)})
    assert planner.plan("y", Box((1, 0), (2, 1))) == [
        Entry(Box((1, 0), (1, 1)), "left", Box((1, 1), (1, 1)), ("float32", "[1, 0]")),
        Entry(Box((2, 0), (1, 1)), "right", Box((1, 0), (1, 1)), ("float32", "[1, 0]")),
    ]


def test_nothing_is_merged_cancelled_or_respelt():
    statements = ["a -> p, q, axis=0", "p, q -> t, axis=0", "t^T -> b, permute='[1,0]'"]
    plan = Planner(statements, {"a": matrix(2, 3)}, {"b": matrix(2, 3)}).plan("b")
    assert [(entry.source_box.offset, entry.operations) for entry in plan] == [
        ((0, 0), ("[1, 0]", "[1,0]")),
        ((1, 0), ("[1, 0]", "[1,0]")),
    ]


@pytest.mark.parametrize(
    ("macro", "ranks", "expected"),
    [
        ("fused_qkv", 1, "q0 q1 k0 v0 q2 q3 k1 v1"),
        ("fused_qkv_old", 1, "q0 q1 q2 q3 k0 k1 v0 v1"),
        ("fused_qkv_old", 2, "q0 q1 k0 v0 q2 q3 k1 v1"),
        ("fused_qkv_tp", 4, "q0 k0 v0 q1 k0 v0 q2 k1 v1 q3 k1 v1"),
    ],
)
def test_the_order_of_fused_heads(macro, ranks, expected):
    statement = f"q, k, v -> f, {macro}, num_heads=4, num_key_value_groups=2, axis=0"
    sources = {"q": vector(4), "k": vector(2), "v": vector(2)}
    assert (
        elements(Planner([statement], sources, {"f": vector(len(expected.split()), ranks)}), "f") == expected
    )


def test_gate_and_up_are_repacked_between_degrees():
    planner = Planner(["f -> o, fused_ffn, axis=0"], {"f": vector(8, 2)}, {"o": vector(8, 4)})
    assert elements(planner, "o") == "f0 f2 f1 f3 f4 f6 f5 f7"


def test_of_a_shared_kv_head_the_first_copy_is_read():
    statement = "f -> q, k, v, fused_qkv_tp, num_heads=4, num_key_value_groups=2, axis=0"
    assert elements(Planner([statement], {"f": vector(12, 4)}, {"k": vector(2)}), "k") == "f1 f7"


def test_shards_on_another_axis_are_not_tp():
    by_rows = Sharded((2, 4), "float32", [Box((0, 0), (1, 4)), Box((1, 0), (1, 4))])
    plan = Planner(["f -> g, u, fused_ffn"], {"f": by_rows}, {"g": matrix(2, 2)}).plan("g")
    assert [entry.source_box for entry in plan] == [Box((0, 0), (2, 2))]


def test_removing_a_source_spares_what_was_read_before():
    table = {name: vector(1) for name in ("early", "late", "a")}
    planner = Planner(["a -> early", "a -> _", "a -> late"], {"a": vector(1)}, table)
    assert [elements(planner, name) for name in table] == ["a0", "", ""]


def test_optimizer_state_moves_with_its_weight_but_is_not_cast():
    sources = {"a": matrix(2, 3), "a.w_0": matrix(2, 3), "a.beta1_pow_acc_0": vector(1)}
    statements = ["a^T -> b, dtype='bfloat16'"]
    outputs = output_tensors(statements, sources)
    assert outputs == {
        "b": ((3, 2), "bfloat16"),
        "b.w_0": ((3, 2), "float32"),
        "b.beta1_pow_acc_0": ((1,), "float32"),
    }
    planner = Planner(statements, sources, {key: Sharded(*info) for key, info in outputs.items()})
    assert [planner.plan(key)[0].operations for key in outputs] == [("[1, 0]", "bfloat16"), ("[1, 0]",), ()]


def test_optimizer_state_is_not_dropped_because_one_source_lacks_it():
    with pytest.raises(Refusal, match=r"needs the source 'b\.w_0'"):
        output_tensors(["a, b -> c, axis=0"], dict.fromkeys(["a", "b", "a.w_0"], vector(2)))


def test_outputs_are_what_nothing_reads():
    statements = ["a -> t", "t -> x, y, axis=0", "b -> b, dtype='float16'", "c -> _", "_ -> z"]
    assert output_tensors(statements, dict.fromkeys("abcd", vector(2))) == {
        "d": TensorInfo((2,), "float32"),
        "x": TensorInfo((1,), "float32"),
        "y": TensorInfo((1,), "float32"),
        "b": TensorInfo((2,), "float16"),
    }


def test_the_layout_decides_the_shape_of_shared_kv_heads():
    statements = ["q, k, v -> t, fused_qkv_tp, num_heads=8, num_key_value_groups=2", "t^T -> f"]
    sources = {"q": matrix(3, 8), "k": matrix(3, 2), "v": matrix(3, 2)}
    layout = parse_layout({"mesh": {"tp": 8}, "shard": [{"match": "f", "dims": {"tp": 0}}]}, "layout")
    assert output_tensors(statements, sources)["f"].shape == (12, 3)
    assert output_tensors(statements, sources, layout)["f"].shape == (24, 3)


@pytest.mark.parametrize(
    ("statements", "code", "message"),
    [
        (["a, b^T -> x, axis=0"], "shape_mismatch", "column 4: 'a' [2, 4] and 'b^T' [4, 2] cannot be joined"),
        (["a -> x, y, z, axis=1"], "shape_mismatch", "'a' [2, 4] does not split into 3"),
        (["a, half -> x, axis=0"], "dtype_mismatch", "column 4: 'half' is float16, but is joined to float32"),
        (
            ["a^T -> x"],
            "shape_mismatch",
            "column 8: target 'x': it is wanted as [2, 4], but comes out as [4, 2]",
        ),
        (["half -> x"], "dtype_mismatch", "wanted as float32, but comes out as float16"),
        (["a, hlaf -> x, axis=0"], "invalid_statement", "column 4: 'hlaf' is neither a source nor bound"),
        (["a -> xx"], "missing_tensor", "did you mean 'xx'"),
        (["a, b -> t, axis=1", "t -> x, y, fused_ffn"], "invalid_statement", "forks at 't'"),
        (["a -> t, fused_ffn", "t -> x", "t -> y"], "invalid_statement", "forks at 't'"),
        (["a -> t", "t -> t", "t -> x, fused_ffn"], "invalid_statement", "'t' is bound twice"),
        (["a^T -> a"] * 300, "limit_exceeded", "more than 256 casts and permutations"),
        (["a, a, a, a, a, a, a, a, a -> a, axis=0"] * 20, "limit_exceeded", "line 6"),
        (["a -> _", *["a, a -> a, axis=0"] * 70, "a -> x, y, axis=0"], "limit_exceeded", "axis longer than"),
        ([f"a -> x, fused_qkv_old, num_heads={10**17}, num_key_value_groups=1"], "limit_exceeded", "pieces"),
    ],
)
def test_a_refusal_says_what_clashes(statements, code, message):
    with pytest.raises(Refusal) as caught:
        Planner(
            statements,
            {"a": matrix(2, 4), "b": matrix(2, 4), "half": matrix(2, 4, "float16")},
            {"x": matrix(2, 4)},
        )
    assert (caught.value.code, message in caught.value.message) == (code, True), caught.value.message


@pytest.mark.parametrize(
    ("key", "box", "code"),
    [
        ("b", None, "missing_tensor"),
        ("a", Box((0,), (1,)), "invalid_document"),
        ("a", Box((1, 0), (2, 1)), "out_of_bounds"),
        ("a", Box((-1, 0), (1, 1)), "out_of_bounds"),
    ],
)
def test_a_bad_query_is_refused(key, box, code):
    with pytest.raises(Refusal) as caught:
        Planner([], {"a": matrix(2, 2)}, {"a": matrix(2, 2)}).plan(key, box)
    assert caught.value.code == code


def test_the_examples_in_the_documentation_hold():
    page = (CHECKOUT / "docs/reference/statements.md").read_text(encoding="utf-8")
    (code,) = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    exec(code, {})
    steps, request, facts = map(json.loads, re.findall(r"```json\n(.*?)```", page, re.DOTALL))
    assert msgspec.convert(steps, tuple[Step, ...]) == expand(["a^T, b -> c, axis=1"], []).steps
    assert answer_plan(RawRequest(CHECKOUT, request)) == facts
