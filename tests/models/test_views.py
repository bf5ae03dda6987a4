"""The oracle evaluates a view and the reference traces it. They must agree, in both directions."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shardcheck import Refusal
from shardcheck.reference.models.assembly import Assembly
from shardcheck.tensors import views
from shardcheck.tensors.arrays import to_numpy, to_torch
from shardcheck.tensors.carrying import follow
from shardcheck.tensors.companions import Companion, Tied
from shardcheck.tensors.evaluation import Evaluator

ARRAYS = {name: np.arange(n, n + 24, dtype=np.float32).reshape(4, 6) for name, n in (("a", 1), ("b", 101))}
A, B = (views.Whole((4, 6), "float32", name) for name in ARRAYS)


@st.composite
def pairs_of_views(draw, drops):
    """Two views of one shape. Unless `drops`, they have every element between them."""
    pair = [A, B]
    for _ in range(draw(st.integers(1, 5))):
        shape = pair[0].shape
        axis = draw(st.integers(0, len(shape) - 1))
        step = draw(st.sampled_from(["permute", "join", "pad", "flatten", *["cut", "pick"] * drops]))
        if step == "permute":
            order = draw(st.permutations(range(len(shape))))
            pair = [views.permute(view, order) for view in pair]
        elif step == "join":
            join = draw(st.sampled_from([views.concat, views.stack, views.interleave]))
            pair = [join(pair, axis), join(pair[::-1], axis)]
        elif step == "pad":
            pair = [views.pad(view, axis, shape[axis] + 2) for view in pair]
        elif step == "flatten":
            pair = [views.reshape(view, (int(np.prod(shape)),)) for view in pair]
        elif step == "cut":
            start, stride = draw(st.integers(0, shape[axis] - 1)), draw(st.integers(1, 3))
            stop = draw(st.integers(start + 1, shape[axis]))
            pair = [views.cut(view, axis, start, stop, stride) for view in pair]
        elif len(shape) > 1:
            index = draw(st.integers(0, shape[axis] - 1))
            pair = [views.pick(view, index, axis) for view in pair]
    return pair


@settings(derandomize=True, max_examples=150, deadline=None)
@given(pairs_of_views(drops=True))
def test_both_make_the_same_tensor(pair):
    assembly = Assembly()
    assembly.replace({name: to_torch(array) for name, array in ARRAYS.items()})
    np.testing.assert_array_equal(to_numpy(assembly.make(pair[0])), Evaluator(ARRAYS)(pair[0]), strict=True)


@settings(derandomize=True, max_examples=100, deadline=None)
@given(pairs_of_views(drops=False))
def test_the_reference_gets_the_model_back_from_strided_shares(pair):
    assembly = Assembly()
    for view in pair:
        for share in (views.cut(view, 0, first, step=2) for first in (0, 1)):
            assembly.add("share", share, to_torch(Evaluator(ARRAYS)(share)))
    assert all(np.array_equal(to_numpy(assembly.whole(name)), array) for name, array in ARRAYS.items())


def test_a_tensor_of_which_a_share_is_missing_is_refused():
    assembly = Assembly()
    assembly.add("a", views.share(A, 1, 0, 2), to_torch(ARRAYS["a"][:, :3]))
    with pytest.raises(Refusal, match="only part of a"):
        assembly.whole("a")


SCALES = Companion("{name}_scale", "float32", (Tied(0, 2), Tied(1, 3)))
GRIDS = {"a_scale": np.array([[1, 2], [3, 4]]), "b_scale": np.array([[5, 6], [7, 8]])}


@pytest.mark.parametrize(
    ("view", "expected"),
    [
        (views.transpose(A), [[1, 3], [2, 4]]),
        (views.concat([views.share(A, 0, 1, 2), views.share(B, 0, 1, 2)]), [[3, 4], [7, 8]]),
        (views.share(views.transpose(B), 0, 1, 2), [[6, 8]]),
        (views.stack([A, B]), [[[1, 2], [3, 4]], [[5, 6], [7, 8]]]),
        (views.pick(views.transpose(views.stack([A, B])), 1), [[5, 7], [6, 8]]),
        (views.concat([views.cut(A, 0, 0, 1), views.cut(A, 0, 1, 2)]), [[1, 2]]),
        (views.pad(A, 0, 6, start=2), [[0, 0], [1, 2], [3, 4]]),
        (views.pad(A, 0, 6), [[1, 2], [3, 4], [0, 0]]),
    ],
)
def test_scales_follow_their_weight(view, expected):
    assert Evaluator(GRIDS)(follow(view, SCALES)).tolist() == expected


@pytest.mark.parametrize(
    ("view", "message"),
    [
        (views.share(A, 1, 0, 3), "a cannot be cut at 2 along axis 1.* 3 would do"),
        (views.cut(A, 1, 4), "3 or 6 would do"),
        (views.interleave([A, B]), "a_scale cannot follow a"),
        (views.reshape(A, (24,)), "reshaped"),
    ],
)
def test_a_cut_through_a_block_is_refused(view, message):
    with pytest.raises(Refusal, match=message):
        follow(view, SCALES)
