from functools import cache
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shardcheck import Request
from shardcheck.authoring import values
from shardcheck.corpus.discovery import load_corpus
from shardcheck.judge.grading import compare
from shardcheck.tensors.boxes import Box
from shardcheck.tensors.dtypes import NUMPY, dtype_of
from tests.helpers import cases_of


def columns(tensors, **more):
    layout = {"mesh": {"tp": 2}, "shard": [{"match": "w", "dims": {"tp": 1}, **more}]}
    return cases_of({"tensors": tensors, "source": layout})[0]


def test_a_failure_says_what_is_wrong_where_it_came_from_and_why():
    case = columns({"w": [3, 4]})
    assert compare(case, {"rank0/w": np.roll(case.tensors["rank0/w"], 2, axis=1)}, {}).message == (
        "rank0/w float32 [3, 4]: 12 of 12 elements differ, first at [0, 0]\n"
        "expected 1.0, got 3.0\n"
        "  x x|x x    (x wrong, . right; | - edges of fragments or padding)\n"
        "  x x|x x\n"
        "  x x|x x\n"
        "it begins with fragment w@1 (rank-00001.safetensors), where w@0 belongs\n"
        "likely cause: shards joined or handed out in the wrong order"
    )


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda w, v: w.T, "permuted"),
        (lambda w, v: w[[0, 2, 1, 3]], "reordered"),
        (lambda w, v: np.hstack([w[:, :2], w[:, :2]]), "shifted"),
        (lambda w, v: np.hstack([w[:, :2], 0 * w[:, :2]]), "unwritten"),
        (lambda w, v: np.hstack([w[:, :3], values.padding((4, 1), "float32")]), "padding_leaked"),
        (lambda w, v: v, "other_tensor"),
        (lambda w, v: w * 2, "scale"),
        (lambda w, v: w[:, :2], "shard_only"),
        (lambda w, v: w.ravel(), "shape_changed"),
        (lambda w, v: w.astype(np.float64), "dtype_changed"),
        (lambda w, v: np.sqrt(w), None),
        (lambda w, v: np.random.default_rng(0).permutation(w.ravel()).reshape(4, 4), None),
    ],
)
def test_causes(spoil, cause):
    case = columns({"w": [4, 4], "v": [4, 4]}, after=[0, 1])
    answer = {**case.tensors, "rank0/w": spoil(case.tensors["rank0/w"], case.tensors["rank0/v"])}
    outcome = compare(case, answer, {})
    assert (outcome.verdict, outcome.cause) == ("wrong", cause)
    assert ("likely cause" in outcome.message) == bool(cause)


def cast_case(numbers, to, stored="float32"):
    tensors = {"w": {"shape": [len(numbers)], "values": numbers, "dtype": stored}}
    return cases_of({"tensors": tensors, "statements": [f"w -> v, dtype='{to}'"]})[0]


def cause_of(case, answer):
    return compare(case, {"rank0/v": np.asarray(answer)}, {}).cause


def test_a_lost_negative_zero_is_no_truncation():
    case = cast_case([1.0, -0.0, 3.0, 4.0], "bfloat16")
    assert cause_of(case, case.tensors["rank0/v"] + NUMPY["bfloat16"].type(0)) == "special_values"


@pytest.mark.parametrize(
    ("dtype", "step"), [("bfloat16", 2**-7), ("float16", 2**-10), ("float8_e4m3fn", 2**-3)]
)
@pytest.mark.parametrize(
    ("steps", "cause"),
    [([1, 2, 3, 5], "cast_ties"), ([0, 1, 2, 5], "cast_ties"), ([0, 1, 2, 4], "cast_truncated")],
    ids=["ties-away", "ties-towards-zero", "truncated"],
)
def test_ties_are_told_from_truncation(dtype, step, steps, cause):
    case = cast_case([1 + step * n for n in (0.5, 1.5, 2.5, 4.75)], dtype)
    assert cause_of(case, np.array([1 + step * n for n in steps]).astype(NUMPY[dtype])) == cause


@pytest.mark.parametrize(
    ("kind", "other"),
    [("float8_e4m3fn", "float8_e5m2"), ("float8_e5m2", "float8_e4m3fn"), ("bfloat16", "float16")],
)
def test_kinds_of_one_width_are_told_apart(kind, other):
    numbers = np.array([1.125, 2.25, 3.25, 5.5, 0.28125, 13], np.float32)
    narrowing, widening = cast_case(numbers.tolist(), kind), cast_case(numbers.tolist(), "float32", kind)
    right, wrong = numbers.astype(NUMPY[kind]), numbers.astype(NUMPY[other])
    assert cause_of(narrowing, right.view(wrong.dtype)) == "kinds_confused"
    assert cause_of(narrowing, wrong.view(right.dtype)) == "kinds_confused"
    assert cause_of(widening, right.view(wrong.dtype).astype(np.float32)) == "kinds_confused"
    if right.itemsize == 1:
        assert cause_of(narrowing, wrong) == "kinds_confused"


@pytest.mark.parametrize("dim", [0, 1])
@pytest.mark.parametrize("lost", ["each fragment's offset", "each target's offset"])
def test_an_offset_lost_on_one_axis_is_named(dim, lost):
    def tiles(rows, columns):
        return {"mesh": {"x": rows, "y": columns}, "shard": [{"match": "w", "dims": {"x": 0, "y": 1}}]}

    (case,) = cases_of({"tensors": {"w": [6, 12]}, "source": tiles(2, 3), "target": tiles(3, 2)})
    request, right = Request(Path(), case.request), np.arange(1, 73, dtype=np.float32).reshape(6, 12)

    def slices(part, is_lost):
        offset = tuple(0 if is_lost and d == dim else start for d, start in enumerate(part.element_offset))
        return Box(offset, part.element_extent).slices

    whole = np.zeros_like(right)
    for fragment in sorted(request.fragments, key=lambda fragment: fragment.rank):
        whole[slices(fragment, "fragment" in lost)] = right[fragment.box.slices]
    outcome = compare(case, {t.payload_key: whole[slices(t, "target" in lost)] for t in request.targets}, {})
    assert outcome.cause == "shifted"
    assert f"{lost} along dimension {dim} was taken to be 0" in outcome.message


@cache
def answerable_cases():
    return [case for case in load_corpus().cases.values() if case.tensors and not case.needs_engine]


SPOILERS = [
    lambda t, d: np.resize(values.awkward(dtype_of(t)), t.shape),
    lambda t, d: np.resize(values.awkward(d), t.shape),
    lambda t, d: np.zeros(t.shape, NUMPY[d]),
    lambda t, d: np.zeros_like(t),
    lambda t, d: np.zeros((), t.dtype),
    lambda t, d: np.zeros((0, 2), t.dtype),
    lambda t, d: np.stack([t, t]),
    lambda t, d: np.roll(t, 1),
    lambda t, d: np.asarray(np.flip(t)),
    lambda t, d: t.T,
]


@settings(max_examples=1500)
@given(st.data(), st.sampled_from(SPOILERS), st.sampled_from(list(NUMPY)), st.booleans())
def test_any_answer_gets_its_verdict_in_one_screen(data, spoil, dtype, all_of_them):
    case = answerable_cases()[data.draw(st.integers(0, len(answerable_cases()) - 1))]
    names = list(case.tensors) if all_of_them else [data.draw(st.sampled_from(list(case.tensors)))]
    answer = {**case.tensors, **{name: spoil(case.tensors[name], dtype) for name in names}}
    unchanged = all(
        (answer[n].dtype, answer[n].shape, answer[n].tobytes()) == (t.dtype, t.shape, t.tobytes())
        for n, t in case.tensors.items()
    )
    outcome = compare(case, answer, case.facts)
    assert outcome.verdict == ("pass" if unchanged else "wrong")
    assert len(outcome.message.splitlines()) <= 20
