from functools import cache

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shardcheck.authoring import values
from shardcheck.contract.dtypes import NUMPY, dtype_of
from shardcheck.corpus.discovery import load_corpus
from shardcheck.judge.grading import compare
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
        "the first holds fragment w@1 (rank-00001.safetensors), where w@0 belongs\n"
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


@cache
def answerable_cases():
    return [case for case in load_corpus().cases.values() if case.tensors]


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
