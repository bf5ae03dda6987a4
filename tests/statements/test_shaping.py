"""Stack, reshape, slice, pad, unequal parts, interleave and stated degrees; and companions through them."""

import json
import random

import numpy as np
import pytest

from shardcheck.authoring.transforms.evaluation import outputs
from shardcheck.contract.errors import Refusal
from shardcheck.layouts.companion_rules import CompanionRule
from shardcheck.layouts.layout import Layout
from shardcheck.reference.transforms.planner import Conversion
from shardcheck.statements import Sharded
from shardcheck.tensors.boxes import Box


def numbers(*shape, start=0):
    return np.arange(start, start + np.prod(shape, dtype=int)).reshape(shape)


def by_oracle(statements, arrays, reverse=False, companions=()):
    return outputs(statements, arrays, Layout(), reverse, companions=companions).tensors


def by_reference(statements, arrays, reverse=False, companions=()):
    sources = {key: Sharded(array.shape, array.dtype.name) for key, array in arrays.items()}
    conversion, made = Conversion(statements, sources, reverse, companions=companions), {}
    for key, (shape, dtype) in conversion.outputs.items():
        made[key] = np.zeros(shape, dtype)
        # In two boxes, so that entries are clipped.
        middle = tuple(size // 2 * (axis == len(shape) - 1) for axis, size in enumerate(shape))
        upper = Box(middle, tuple(np.subtract(shape, middle).tolist()))
        for box in [upper, Box((0,) * len(shape), (*shape[:-1], *middle[-1:]))]:
            for entry in conversion.plan(key, box):
                piece = arrays[entry.source][entry.source_box.selector]
                for each in entry.operations:
                    extent = entry.target_box.extent
                    piece = piece.reshape(extent) if each == "reshape" else piece.transpose(json.loads(each))
                assert piece.shape == entry.target_box.extent
                made[key][entry.target_box.selector] = piece
    return made


def listed(arrays):
    return {key: (array.shape, array.tolist()) for key, array in arrays.items()}


BOTH = pytest.mark.parametrize("run", [by_oracle, by_reference])
A, B = numbers(2, 2), numbers(2, 2, start=4)
REVERSIBLE = [
    (["a, b -> s, stack=1"], {"a": A, "b": B}, {"s": [[[0, 1], [4, 5]], [[2, 3], [6, 7]]]}),
    (["a -> s, stack=0"], {"a": A}, {"s": [[[0, 1], [2, 3]]]}),
    (["l.w -> l.$LAYER_ID.w, unstack=0, first=3"], {"l.w": A}, {"l.3.w": [0, 1], "l.4.w": [2, 3]}),
    (["w^T -> e.*, unstack=0"], {"w": numbers(1, 3)}, {"e.0": [0], "e.1": [1], "e.2": [2]}),
    (
        ["w -> l.$LAYER_ID.w, unstack=0", "l.$LAYER_ID.w -> l.$LAYER_ID.e.$EXPERT_ID, unstack=0"],
        {"w": A},
        {"l.0.e.0": 0, "l.0.e.1": 1, "l.1.e.0": 2, "l.1.e.1": 3},
    ),
    (
        ["a -> b, src_shape='[2, 3]', dst_shape='[-1, 2]'"],
        {"a": numbers(2, 3)},
        {"b": [[0, 1], [2, 3], [4, 5]]},
    ),
    (["a -> b, pad='1:3', size=4, axis=1"], {"a": B}, {"b": [[0, 4, 5, 0], [0, 6, 7, 0]]}),
    (["a -> b, slice='1:3', size=4, axis=0"], {"a": np.array([0, 1, 2, 0])}, {"b": [1, 2]}),
    (["a -> x, y, axis=0, sizes='[1, 3]'"], {"a": numbers(4)}, {"x": [0], "y": [1, 2, 3]}),
    (["a, b -> c, axis=1, interleave=1"], {"a": A, "b": B}, {"c": [[0, 4, 1, 5], [2, 6, 3, 7]]}),
    (["a -> x, y, axis=0, interleave='[2, 1]'"], {"a": numbers(6)}, {"x": [0, 1, 3, 4], "y": [2, 5]}),
    (["a -> g, u, fused_ffn, axis=0, src_tp=2"], {"a": numbers(8)}, {"g": [0, 1, 4, 5], "u": [2, 3, 6, 7]}),
    (["a -> b, fused_ffn, axis=0, src_tp=1, dst_tp=4"], {"a": numbers(8)}, {"b": [0, 4, 1, 5, 2, 6, 3, 7]}),
    # These words are still names.
    (["a -> pad, stack, axis=0"], {"a": numbers(2)}, {"pad": [0], "stack": [1]}),
]


@BOTH
@pytest.mark.parametrize(("statements", "before", "after"), REVERSIBLE)
def test_values_forwards_and_in_reverse(run, statements, before, after):
    after = {key: np.array(value) for key, value in after.items()}
    assert listed(run(statements, before)) == listed(after)
    assert listed(run(statements, after, reverse=True)) == listed(before)


@BOTH
def test_experts_are_stacked_for_gpt_oss(run):
    fc1 = {f"e.{n}.fc1": numbers(6, 3, start=18 * n) for n in range(2)}
    statements = ["e.$EXPERT_ID.fc1^T -> t, stack=0", "t -> g, u, axis=2", "g, u -> w, axis=2, interleave=1"]
    made = run(statements, fc1)["w"]
    assert (made.shape, made[1, 0].tolist()) == ((2, 3, 6), [18, 27, 21, 30, 24, 33])


@pytest.mark.parametrize(
    ("statements", "words"),
    [
        ("e.* -> s, stack=0", "expected 'e.1' next, but found 'e.2'"),
        ("a, a -> s, stack=0, count=3", "count=3, but there are 2 names"),
        ("a, e.0 -> s, stack=0", "'e.0' [2] is stacked with 'a' [2, 4]"),
        ("a -> s, stack=3", "no place for a new axis 3"),
        ("a -> x, y, stack=0", "stack cannot go from 1 to 2 names"),
        ("a -> x, y, unstack=1", "does not have 2 parts along axis 1"),
        ("aa -> x.*, unstack=0", "did you mean 'a'"),
        ("a, a -> t, axis=0; t -> x.*, unstack=0", "give count"),
        ("a -> x.*, unstack=0, count=999999999999", "more than 2000000 names"),
        ("a -> l.$LAYER_ID.$EXPERT_ID, unstack=0", "only one $LAYER_ID"),
        ("a -> b, shape='[3, -1]'", "cannot be reshaped to [3, -1]"),
        ("a -> b, shape='[-1, -1]'", "-1 at most once"),
        ("a -> b, shape='2, 4'", "must be a list"),
        ("a -> b, src_shape='[8]'", "needs dst_shape"),
        ("a -> _, shape='[8]'", "takes no shape"),
        ("a -> b, slice='1:5', axis=1", "has no 1:5 along axis 1"),
        ("a -> b, slice='2:1', axis=1", "start <= stop"),
        ("a -> b, slice=':2', axis=1", "such as '0:100'"),
        ("a -> b, pad='0:2', axis=0", "needs size"),
        ("a -> b, pad='0:2', axis=0, size=99999999999999", "more than 4294967296 zeros"),
        ("a -> x, y, axis=1, sizes='[1, 2]'", "does not split into [1, 2]"),
        ("a -> x, y, axis=1, sizes='[4]'", "1 numbers, for 2 names"),
        ("a -> x, y, axis=1, interleave=3", "not whole rounds of [3, 3]"),
        ("a -> x, y, axis=1, interleave=0", "1 or more"),
        ("a -> g, u, fused_ffn, dst_tp=2", "from 1 to 2 names takes no dst_tp"),
        ("a -> g, u, fused_ffn, src_tp=0", "1 or more"),
        ("a -> g, u, fused_ffn, src_tp=99999999999999", "more than 262144 pieces"),
        (
            "a -> t, shape='[4, 2]'; t -> g, u, fused_ffn",
            "unclear past the reshape of 't'; state it as src_tp",
        ),
        ("a -> t, fused_ffn, dst_tp=2; t -> g, u, fused_ffn", "unclear past the fused_ffn of 't'"),
        ("a, a -> t, fused_ffn; t -> s, stack=0", "state it as dst_tp"),
    ],
)
def test_refusals(statements, words):
    arguments = statements.split("; "), {"a": numbers(2, 4), "e.0": numbers(2), "e.2": numbers(2)}
    with pytest.raises(Refusal) as caught:
        by_reference(*arguments)
    assert words in caught.value.message and ", column " in caught.value.message
    with pytest.raises(Refusal):
        by_oracle(*arguments)


SCALE, MOMENT = CompanionRule("*", "*_scale", (2, 2)), CompanionRule("*", "state.*.exp_avg")


@BOTH
def test_a_transposition_carries_scales_and_moments_along(run):
    arrays = {"w": numbers(4, 4), "w_scale": A, "state.w.exp_avg": numbers(4, 4, start=16)}
    made = run(["w^T -> v"], arrays, companions=[SCALE, MOMENT])
    assert listed(made) == listed({key.replace("w", "v"): array.T for key, array in arrays.items()})


@BOTH
def test_scales_are_packed_with_their_weights(run):
    arrays = {"g": numbers(4, 4), "u": numbers(4, 4), "g_scale": A, "u_scale": B}
    made = run(["g, u -> f, fused_ffn, axis=0, dst_tp=2"], arrays, companions=[SCALE])
    assert made["f_scale"].tolist() == [[0, 1], [4, 5], [2, 3], [6, 7]]


@BOTH
def test_companions_are_removed_with_their_weight_and_pass_through_with_it(run):
    arrays = {"a": A, "a_scale": numbers(1, 1), "b": B, "b_scale": numbers(1, 1), "lone_scale": A}
    assert set(run(["a -> _"], arrays, companions=[SCALE])) == {"b", "b_scale", "lone_scale"}


@pytest.mark.parametrize(
    ("statement", "rule", "words"),
    [
        (
            "m.w -> x.w, y.w, axis=0",
            (4, 1),
            "cannot be cut at 6 along axis 0: one element of m.s stands for 4",
        ),
        ("m.w -> x.w, slice='0:5', axis=0", (4, 1), "4 or 8 would do"),
        ("m.w -> x.w, shape='[24]'", (4, 1), "m.s cannot follow 'm.w' when that is reshaped"),
        ("m.w, m.w -> x.w, axis=1", (4, 0), "declare it shared"),
        ("m.w, n.w -> x.w, axis=0", (4, 1), "'n.w' has no companion like 'm.s'"),
        ("m.w -> x", (4, 1), "no name for what becomes of 'm.s': 'x' does not match '*.w'"),
        ("m.w -> lone.w", (4, 1), "'lone.s' is a source"),
        ("m.s -> x", (4, 1), "'m.s' follows 'm.w'"),
        (
            "m.w -> x.w",
            (2, 1),
            "'m.s' [3, 2] does not fit 'm.w' [12, 2] with per = [2, 1], which makes it [6, 2]",
        ),
    ],
)
def test_refusals_of_companions(statement, rule, words):
    arrays = {"m.w": numbers(12, 2), "m.s": numbers(3, 2), "n.w": numbers(12, 2), "lone.s": A}
    arguments = [statement], arrays, False, [CompanionRule("*.w", "*.s", rule)]
    with pytest.raises(Refusal) as caught:
        by_reference(*arguments)
    assert words in caught.value.message
    with pytest.raises(Refusal):
        by_oracle(*arguments)


@BOTH
def test_a_tensor_of_many_pieces_is_taken_apart_again(run):
    arrays = {"a": numbers(3, 40), "b": numbers(3, 40, start=120)}
    statements = ["a, b -> t, axis=1, interleave=1", "t^T -> x, y, axis=0, interleave=1"]
    assert listed(run(statements, arrays)) == listed({"x": arrays["a"].T, "y": arrays["b"].T})


def test_layers_that_are_alike_but_for_their_scales_are_each_followed_and_named():
    arrays = {f"l.{n}.w": numbers(6, 2) for n in range(3)} | {
        "l.1.w_row": numbers(6),
        "l.2.w_scale": numbers(3, 1),
    }
    rules = [SCALE, CompanionRule("*", "*_row")]
    made = by_reference(["l.$LAYER_ID.w^T -> h.$LAYER_ID"], arrays, companions=rules)
    assert (made["h.1_row"].tolist(), made["h.2_scale"].tolist()) == ([0, 1, 2, 3, 4, 5], [[0, 1, 2]])
    with pytest.raises(Refusal, match=r"'l\.2\.w' cannot be cut at 3 .* l\.2\.w_scale stands for 2"):
        by_reference(["l.$LAYER_ID.w -> x.$LAYER_ID, y.$LAYER_ID, axis=0"], arrays, companions=rules)


FORMS = """
    {} -> {}; {}^T -> {}; {} -> {}, permute='[1, 2, 0]'; {} -> _; {}, {} -> {}, axis=K
    {} -> {}, {}, axis=K; {}, {} -> {}, stack=K; {} -> {}, stack=K; {} -> {}, {}, unstack=K
    {} -> {}.*, unstack=K; {}.* -> {}, stack=K; {} -> {}, shape='[-1]'; {} -> {}, shape='[3, -1]'
    {} -> {}, shape='[2, 1, -1, 2]'; {} -> {}, shape='[-1, 2, 4]'; {} -> {}, slice='2:4', axis=K
    {} -> {}, slice='1:2', axis=K; {} -> {}, slice='2:2', axis=K; {} -> {}, pad='2:6', size=9, axis=K
    {} -> {}, pad='0:6', size=8, axis=K; {} -> {}, {}, sizes='[2, 4]', axis=K
    {} -> {}, {}, sizes='[3, 1]', axis=K; {}, {} -> {}, interleave=1, axis=K
    {}, {} -> {}, interleave=2, axis=K; {} -> {}, {}, interleave='[2, 1]', axis=K
    {} -> {}, {}, interleave=2, axis=K; {} -> {}, fused_ffn, axis=K
    {}, {} -> {}, fused_ffn, dst_tp=2, axis=K; {} -> {}, fused_ffn, src_tp=2, dst_tp=1, axis=K
"""
COMPANIONS = [
    (None, None),
    ((4, 6), MOMENT),
    ((2, 3), SCALE),
    ((4, 2), CompanionRule("*", "*_short", (1, 4))),
    ((5, 6), CompanionRule("*", "*_lora", (0, 1))),
    ((4,), CompanionRule("*", "*_row")),
    ((), CompanionRule("*", "*_step", shared=True)),
]


@pytest.mark.parametrize(("shape", "rule"), COMPANIONS)
def test_on_arbitrary_programs_both_refuse_or_both_give_the_same(shape, rule):
    arrays = {"a": numbers(4, 6, start=1), "b": numbers(4, 6, start=25)}
    if rule:
        arrays |= {rule.key("a"): numbers(*shape, start=100), rule.key("b"): numbers(*shape, start=200)}
    forms = [form for line in FORMS.strip().splitlines() for form in line.strip().split("; ")]
    rng, answered = random.Random(0), 0
    for _ in range(150):
        # A program grows by the statements that are accepted, so that long ones are reached.
        statements = []
        for _ in range(8):
            names = rng.choices("aabbt", k=3)
            longer = [*statements, rng.choice(forms).replace("K", rng.choice("0112")).format(*names)]
            made = [
                _or_none(run, longer, arrays, False, [rule] * bool(rule)) for run in (by_oracle, by_reference)
            ]
            assert made[0] == made[1], longer
            if made[0]:
                statements, answered = longer, answered + 1
    assert answered > 200


def _or_none(run, *arguments):
    try:
        return listed(run(*arguments))
    except Refusal:
        return None
