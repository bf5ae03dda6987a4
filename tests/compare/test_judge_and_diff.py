"""The judge and `diff` give one verdict and one cause for one damage, and name the same tensors."""

import random
import re
from functools import cache

import pytest
import torch
from safetensors.torch import save_file

from shardcheck.authoring.models.making import made_whole
from shardcheck.cli.checkpoint_text import diff_lines
from shardcheck.commands.diff.comparison import diff
from shardcheck.contract import schemas
from shardcheck.judge.grading import compare
from shardcheck.tensors.arrays import to_numpy, to_torch
from tests.checkpoints.test_hints import expanded
from tests.helpers import cases_of
from tests.model_helpers import model_case, outcome_of

MODEL = "qwen3-moe"


def rows(w, chance):
    start = chance.randrange(1, len(w) - 4)
    return slice(start, start + chance.randint(2, 3))


def put(w, place, value):
    w = w.clone()
    w[place] = value
    return w


def noise(w, chance):
    return torch.randn(w.shape, generator=torch.Generator().manual_seed(chance.getrandbits(32)))


# What is done to one matrix, and its cause.
OF_A_TENSOR = {
    "nothing": (lambda w, _: w, None),
    "transposed": (lambda w, _: w.T, "permuted"),
    "transposed in memory": (lambda w, _: w.T.reshape(w.shape), "permuted"),
    "reshaped for a transposition": (lambda w, _: w.reshape(w.shape[::-1]).T, "permuted"),
    "flattened": (lambda w, _: w.flatten(), "shape_changed"),
    "relabelled": (lambda w, _: w.view(torch.int32), "dtype_changed"),
    "cast": (lambda w, _: w.bfloat16(), "dtype_changed"),
    "through bfloat16": (lambda w, _: w.bfloat16().float(), "dtype_changed"),
    "through float16": (lambda w, _: w.half().float(), "dtype_changed"),
    "truncated": (lambda w, _: (w.view(torch.int32) & -65536).view(w.dtype), "cast_truncated"),
    "zeros": (lambda w, _: w * 0, "unwritten"),
    "filled": (lambda w, c: torch.full_like(w, c.choice([7.5, torch.nan])), "unwritten"),
    "rows zeroed": (lambda w, c: put(w, rows(w, c), 0), "unwritten"),
    "scaled": (lambda w, c: w * c.choice([0.5, 3, -1]), "scale"),
    "scaled and cast": (lambda w, c: (w * c.choice([0.5, 4])).bfloat16(), "scale"),
    "offset": (lambda w, c: w + c.choice([1, -1]), "offset"),
    "halves swapped": (lambda w, c: w.roll(w.shape[axis := c.randrange(2)] // 2, axis), "reordered"),
    "halves swapped and cast": (lambda w, _: w.roll(len(w) // 2, 0).half(), "reordered"),
    "rotary": (lambda w, _: w.view(-1, 2, 2, w.shape[1]).transpose(1, 2).reshape(w.shape), "reordered"),
    "rows shuffled": (lambda w, c: w[c.sample(range(len(w)), len(w))], "reordered"),
    "a row repeated": (lambda w, c: put(w, rows(w, c), w[0]), "shifted"),
    "replicated": (lambda w, c: torch.cat([w] * c.randint(2, 4), c.randrange(2)), "replicas_joined"),
    "stacked": (lambda w, _: torch.stack([w, w]), "replicas_joined"),
    "padded": (lambda w, c: torch.nn.functional.pad(w, (0, 0, 0, c.randint(1, 5))), "padding_leaked"),
    "cut short": (lambda w, _: w[:-2], None),
    "noise": (lambda w, c: w + 0.1 * noise(w, c), None),
    "noise and cast": (lambda w, c: (w + 0.1 * noise(w, c)).bfloat16(), None),
    "one element": (lambda w, c: put(w, (c.randrange(len(w)), 3), 77), None),
}
K, V = (f"model.layers.0.self_attn.{part}_proj.weight" for part in "kv")
EXPERT = "model.layers.1.mlp.experts.{}.up_proj.weight".format


def swapped(held, one, other):
    return held | {one: held[other], other: held[one]}


def cast(held):
    return {name: tensor.bfloat16() for name, tensor in held.items()}


def renamed(held, change):
    return {change(name): tensor for name, tensor in held.items()}


OF_A_MODEL = {
    "swapped": (lambda held: swapped(held, K, V), "other_tensor"),
    "copied": (lambda held: held | {K: held[V]}, "other_tensor"),
    "layers swapped": (lambda held: swapped(held, K, K.replace(".0.", ".1.")), "layer_order"),
    "experts swapped": (lambda held: swapped(held, EXPERT(1), EXPERT(2)), "expert_order"),
    "expert copied": (lambda held: held | {EXPERT(3): held[EXPERT(0)]}, "expert_order"),
    "renamed": (lambda held: renamed(held, lambda name: name.replace("lm_head", "head")), "misnamed"),
    "renumbered": (
        lambda held: renamed(held, lambda name: name.replace("layers.1.", "layers.2.")),
        "layer_order",
    ),
    "prefixed": (lambda held: renamed(held, "module.{}".format), "misnamed"),
}


@cache
def source(model):
    return {name: to_torch(tensor) for name, tensor in made_whole(model_case(model)).tensors.items()}


@pytest.fixture
def diffed(tmp_path):
    def call(right, answer):
        for name, tensors in (("a", right), ("b", answer)):
            save_file(
                {n: t.contiguous().clone() for n, t in tensors.items()}, tmp_path / f"{name}.safetensors"
            )
        return diff(tmp_path / "a.safetensors", tmp_path / "b.safetensors", hashes=False)

    return call


def judged(answer, model=MODEL):
    return outcome_of(lambda _: answer, model_case(model))


def assert_agree(outcome, result, cause, is_right=False):
    assert (outcome.verdict, result["equal"]) == ("pass" if is_right else "wrong", is_right)
    assert outcome.cause == cause, outcome.message
    assert {*result["causes"].values()} == {cause} - {None}, result["hints"]


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("kind", OF_A_TENSOR)
def test_damage_to_some_tensors_of_a_model(diffed, kind, seed):
    (damage, cause), right, chance = OF_A_TENSOR[kind], source(MODEL), random.Random(f"{kind} {seed}")
    matrices = [name for name, w in right.items() if w.ndim == 2 and len(w) > 7 and not len(w) % 4]
    answer = right | {
        name: damage(right[name], chance) for name in chance.sample(matrices, chance.randint(1, 4))
    }
    assert_agree(judged(answer), diffed(right, answer), cause, kind == "nothing")


@pytest.mark.parametrize("kind", OF_A_TENSOR)
def test_damage_to_a_resharded_tensor(diffed, kind):
    (damage, cause), chance = OF_A_TENSOR[kind], random.Random(kind)
    shape = [4 * chance.randint(2, 5), 2 * chance.randint(3, 6)]
    values = noise(torch.empty(shape), chance).flatten().tolist()
    (case,) = cases_of({"tensors": {"w": {"shape": shape, "values": values}}})
    right = to_torch(case.tensors["rank0/w"])
    answer = damage(right, chance)
    outcome = compare(case, {"rank0/w": to_numpy(answer)}, {})
    assert_agree(outcome, diffed({"w": right}, {"w": answer}), cause, kind == "nothing")


@pytest.mark.parametrize("kind", OF_A_MODEL)
def test_damage_to_the_names_of_a_model(diffed, kind):
    (damage, cause), right = OF_A_MODEL[kind], source(MODEL)
    assert_agree(judged(damage(right)), diffed(right, damage(right)), cause)


def named_in(line):
    patterns = re.findall(r"(?:model|lm_head)\.[\w.{},]*[\w}]", line)
    return sorted(name for pattern in patterns for name in expanded(pattern))


@pytest.mark.parametrize("seed", range(6))
def test_a_finding_names_exactly_the_wrong_tensors(diffed, seed):
    right, chance = source("deepseek-v3-square"), random.Random(seed)
    # Dense, shared and routed experts all have these, in different layers.
    wrong = sorted(
        chance.sample([name for name in right if re.search("(up|down|o)_proj", name)], 2 + 2 * seed)
    )
    answer = right | {name: right[name] * 2 for name in wrong}
    assert named_in(judged(answer, "deepseek-v3-square").message.splitlines()[0]) == wrong
    hints = [
        line.partition(" is ")[0] for line in diff_lines(diffed(right, answer)) if line.startswith("hint")
    ]
    assert named_in(" ".join(hints)) == wrong


def test_one_tensor_that_is_wrong_in_its_own_way_is_not_lost_among_its_like():
    right = source(MODEL)
    answer = right | {name: w * 2 for name, w in right.items() if "experts" in name and "up_proj" in name}
    lines = judged(answer | {EXPERT(1): 0 * right[EXPERT(1)]}).message.splitlines()
    assert EXPERT(1) not in named_in(lines[0]) and lines[1] == f"{EXPERT(1)} is all zeros"


@pytest.mark.parametrize(
    ("damage", "wrong", "cause"),
    [
        (lambda held: swapped(held, K, V), [K, V], "other_tensor"),
        (lambda held: held | {V: held[K]}, [V], "other_tensor"),
        (lambda held: held | {V: held[V].flip(0)}, [V], "reordered"),
        (lambda held: held | {V: put(held[V], (1, 1), 77)}, [V], None),
    ],
)
def test_a_cast_hides_no_worse_fault(diffed, damage, wrong, cause):
    right = source(MODEL)
    outcome, result = judged(cast(damage(right))), diffed(right, cast(damage(right)))
    assert (named_in(outcome.message.splitlines()[0]), outcome.cause) == (wrong, cause)
    worse = [line for line in diff_lines(result) if line.endswith("more than a cast")]
    assert worse == [*diff_lines(result)][: len(wrong)] and named_in(" ".join(worse)) == wrong
    assert {name: each for name, each in result["causes"].items() if each != "dtype_changed"} == (
        dict.fromkeys(wrong, cause) if cause else {}
    )


def test_a_cast_hides_no_worse_fault_in_a_resharding():
    (case,) = cases_of({"tensors": {name: [4, 4] for name in "abcdef"}})
    answer = {name: tensor.astype("float16") for name, tensor in case.tensors.items()}
    outcome = compare(case, answer | {"rank0/f": answer["rank0/f"].T}, {})
    assert outcome.message.startswith("rank0/f") and outcome.cause == "permuted"


def test_swapped_tensors_are_called_swapped(diffed):
    right = source(MODEL)
    result = diffed(right, swapped(right, K, V))
    assert [hint["kinds"] for hint in result["hints"]] == [["swap"]] * 2
    for text in (judged(swapped(right, K, V)).message, "\n".join(diff_lines(result))):
        assert "swapped" in text and "renamed" not in text


@pytest.mark.parametrize(("order", "side"), [(1, "B"), (-1, "A")])
def test_a_prefix_on_every_name_is_one_line_of_a_diff(diffed, order, side):
    right = source(MODEL)
    prefixed = renamed(right, "model.{}".format)
    line, _ = diff_lines(diffed(*[right, prefixed][::order]))
    assert line.startswith(f"prefix     45 names have the extra prefix model. in {side}")
    _, other, _ = diff_lines(diffed(*[right, prefixed | {f"model.{K}": -right[K]}][::order]))
    assert other == f"different  {'model.' * (side == 'B')}{K}: in more than that prefix"


def test_every_hint_fits_the_schema(diffed):
    w, chance = source(MODEL)[K], random.Random(0)
    right = {kind: w + noise(w, chance) for kind in OF_A_TENSOR}
    answer = {kind: damage(right[kind], chance) for kind, (damage, _) in OF_A_TENSOR.items()}
    schemas.validate(diffed(right, answer) | {"different": {}}, "diff", "the result")


def test_a_lost_prefix_is_one_finding(diffed):
    right = source(MODEL)
    bare = renamed(right, lambda name: name.removeprefix("model."))
    finding, _, _ = judged(bare).message.splitlines()
    assert named_in(finding.partition(" was renamed")[0]) == sorted({*right} - {"lm_head.weight"})
    assert [line.split()[0] for line in diff_lines(diffed(right, bare))] == ["prefix", "not"]
