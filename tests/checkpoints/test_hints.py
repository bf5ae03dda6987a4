"""Each kind of damage gets its hint, and nothing else gets one."""

import random
import re

import pytest
import torch

from shardcheck.checkpoints.engine import streaming
from shardcheck.cli.checkpoint_text import diff_lines
from shardcheck.commands.diff.comparison import diff
from shardcheck.compare import value_pairs
from shardcheck.compare.name_patterns import folded, folded_pairs
from shardcheck.compare.rules import slices
from shardcheck.compare.wording import hint_lines
from shardcheck.contract import schemas
from tests.checkpoints import samples


def normal(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def changed(tensor, place, value):
    tensor = tensor.clone()
    tensor[place] = value
    return tensor


def padded(tensor, *counts, value=0):
    return torch.nn.functional.pad(tensor, counts, value=value)


W, OTHER, STACK = normal(48, 40).bfloat16(), normal(48, 40, seed=1).bfloat16(), normal(4, 12, 24).bfloat16()
NORM, IDS = (0.1 * normal(256)).bfloat16(), torch.arange(300)
SHUFFLE = torch.randperm(48, generator=torch.Generator().manual_seed(0))
ROTARY = W.view(4, 2, 6, 40).transpose(1, 2).reshape(48, 40)
# A's tensor, B's, and words of the hint.
DAMAGE = {
    "transposed": (W, W.T, "transposed (axes [1, 0])"),
    "cast": (normal(48, 40), W, "cast to another dtype"),
    "reshaped": (W, W.view(40, 48), "reshaped: the bytes are the same"),
    "reinterpreted": (W, W.view(torch.float16), "read as another dtype: the bytes are the same"),
    "another layer": (W, OTHER, "B's w is A's other, copied"),
    "rows shuffled": (W, W[SHUFFLE], f"with {(IDS[:48] != SHUFFLE).sum()} of its rows in another order: 0"),
    "shards out of order": (
        W,
        torch.cat([W[:12], W[24:36], W[12:24], W[36:]]),
        "with 24 of its rows in another order: 12..23 from 24..35, 24..35 from 12..23",
    ),
    "columns reversed": (W, W.flip(1), "with 40 of its columns in another order: 0 from 39, 1 from 38"),
    "rotary": (W, ROTARY, "with the two halves of every 12 rows interleaved"),
    "rotary undone": (ROTARY, W, "with every 12 rows split into the even and the odd ones"),
    "gate and up": (W, W.roll(24, 0), "with the two halves of its rows swapped"),
    "halves of columns": (W, W.roll(20, 1), "with the two halves of its columns swapped"),
    "halves of a bias": (NORM, NORM.roll(128), "with the two halves of its elements swapped"),
    "halves of experts": (STACK, STACK.roll(6, 1), "with the two halves of its slices on axis 1 swapped"),
    "another expert": (STACK, STACK[[0, 1, 1, 3]], "axis 0 replaced by copies of others: 2 from 1"),
    "one rank's shard twice": (W, W[:, :20].repeat(1, 2), "copies of others: 20..39 from 0..19"),
    "halves of a cast": (normal(48, 40), W.roll(24, 0), "of its rows swapped and cast to another dtype"),
    "padding of a cast": (padded(W, 0, 8), normal(48, 40), "trimmed of zeros and cast"),
    "doubled": (W, W * 2, "multiplied by 2"),
    "slightly scaled": (W, W * 1.01, "multiplied by 1.01"),
    "negated": (W, -W, "multiplied by -1"),
    "averaged": (normal(48, 40), normal(48, 40) / 3, "multiplied by 0.333333"),
    "scaled and rounded": (W, W * 40**0.5, "multiplied by 6.32"),
    "scaled back": (W * 40**0.5, W, "multiplied by 0.158"),
    "float16 scaled": (W.half(), W.half() * 0.3, "multiplied by 0.3"),
    "float64 scaled": (W.double(), W.double() * 0.3, "multiplied by 0.3"),
    "float8 scaled": (
        W.to(torch.float8_e4m3fn),
        (W.to(torch.float8_e4m3fn).float() * 2).to(torch.float8_e4m3fn),
        "multiplied by 2",
    ),
    "norm plus one": (NORM, NORM + 1, "with 1 added"),
    "norm less one": (NORM + 1, NORM, "with -1 added"),
    "widened plus one": (NORM, NORM.float() + 1, "with 1 added and cast to another dtype"),
    "large integers": (IDS + 2**60, IDS + 2**60 + 2, "with 2 added"),
    "zeros": (W, W * 0, "B's w is all zeros"),
    "zeros in A": (torch.zeros_like(W), W, "A's w is all zeros"),
    "never loaded": (NORM, torch.ones_like(NORM), "B's w is 1.0 throughout"),
    "not a number": (W, torch.full_like(W, torch.nan), "B's w is nan throughout"),
    "a shard of zeros": (W, changed(W, slice(36, 48), 0), "with 12 of its rows zeroed: 36..47"),
    "padded": (W, padded(W, 0, 0, 0, 16), "padded with zeros"),
    "padded twice": (W, padded(W, 0, 8, 0, 16), "padded with zeros"),
    "padded with noise": (W, torch.cat([W, OTHER[:5]]), "padded with other values"),
    "trimmed": (padded(W, 0, 8), W, "trimmed of zeros"),
}
# Adding 0.003 would change only the first.
SHORT = torch.tensor([0.5, 1.125, 1.25, 1.375, 1.5, 1.75]).bfloat16()
NOISE = normal(48, 40, seed=2)
INNOCENT = {
    "retrained": (W, NOISE.bfloat16()),
    "fine-tuned": (W, (W + 0.01 * NOISE).bfloat16()),
    "barely tuned": (W, (W + 1e-4 * NOISE).bfloat16()),
    "decayed and tuned": (W.float(), W * 0.99 + 1e-5 * NOISE),
    "a tuned norm": (NORM + 1, (NORM + 1 + 0.01 * normal(256, seed=3)).bfloat16()),
    "a short norm nudged": (SHORT, changed(SHORT, 0, 0.5 + 2**-8)),
    "a fresh norm tuned": (torch.ones_like(NORM), 1 - NORM),
    "some rows tuned": (W, changed(W, slice(20, 24), OTHER[:4])),
    "pruned": (W, W * (W.abs() > 0.5)),
    "one element": (W, changed(W, (7, 7), 0)),
    "a step count": (torch.tensor(100.0), torch.tensor(200.0)),
    "two counters": (torch.tensor([100, 200]), torch.tensor([200, 400])),
    "another mask": (W[0] > 0, W[0, SHUFFLE[SHUFFLE < 40]] > 0),
    "signs of zeros": (torch.zeros(9), -torch.zeros(9)),
    "a wider model": (W, normal(64, 40, seed=4).bfloat16()),
    "a wider norm": (torch.ones(8), torch.ones(16)),
    "quantised": (W.float(), (W.float() * 8).round() / 8),
}


@pytest.fixture(params=["whole", "in bands"])
def result(request, tmp_path_factory, monkeypatch):
    if request.param == "in bands":
        monkeypatch.setattr("shardcheck.compare.tensor._BAND_ELEMENTS", 100)
        monkeypatch.setattr(slices, "_SMALL", 0)
        monkeypatch.setattr(streaming, "STEP_BYTES", 2048)
        monkeypatch.setattr(value_pairs, "_LEAST_ELEMENTS", 0)
        monkeypatch.setattr(value_pairs, "_PROBE_ELEMENTS", 32)

    def call(a, b):
        first = tmp_path_factory.mktemp("a") / "a"
        save = samples.save_dcp if request.param == "in bands" else samples.save_single
        found = diff(save(first, a), samples.save_single(first.with_name("b"), b), hashes=False)
        assert not found["equal"]
        return found

    return call


@pytest.mark.parametrize("name", DAMAGE)
def test_damage_gets_its_hint(result, name):
    a, b, words = DAMAGE[name]
    (line,) = [
        line
        for line in diff_lines(result({"w": a, "other": OTHER}, {"w": b, "other": OTHER.clone()}))
        if line.startswith("hint")
    ]
    assert words in line


def test_innocent_differences_get_no_hint(result):
    a, b = ({name: pair[side].clone() for name, pair in INNOCENT.items()} for side in (0, 1))
    found = result(a, b)
    assert (found["hints"], len(found["different"])) == ([], len(INNOCENT))


def test_no_hint_survives_one_wrong_element_that_no_sample_sees(result):
    pairs = {name: pair for name, (*pair, _) in DAMAGE.items()}
    for name, pair in pairs.items():
        side = int(name != "zeros in A")
        pair[side] = pair[side].contiguous().clone()
        pair[side].view(-1)[70] = 77
    for name in ("reshaped", "another layer"):
        a, b = pairs.pop(name)
        assert result({"w": a, "other": OTHER}, {"w": b, "other": OTHER})["hints"] == []
    a, b = ({name: pair[side].clone() for name, pair in pairs.items()} for side in (0, 1))
    # Many of these are made of the same tensors.
    assert [hint for hint in result(a, b)["hints"] if hint["a"] == hint["b"]] == []


LARGE = normal(512, 384).bfloat16()
SCALED = LARGE * 1.7
NAN_OF_ALL_ONES = torch.tensor(-1, dtype=torch.int16).view(torch.bfloat16)


@pytest.mark.parametrize(
    ("a", "b", "value"),
    [
        (LARGE, SCALED, "1.7"),
        (SCALED, LARGE, "0.588"),
        (LARGE.half(), LARGE.half() * 0.3, "0.3"),
        (LARGE, changed(SCALED, (500, 7), SCALED[500, 7] * 1.02), None),
        (changed(LARGE, (500, 7), 77), changed(SCALED, (500, 7), NAN_OF_ALL_ONES), None),
        (LARGE, changed(SCALED, slice(256, 512), LARGE[256:]), None),
    ],
)
def test_a_factor_is_settled_by_the_pairs_of_values(tmp_path, monkeypatch, a, b, value):
    monkeypatch.setattr(streaming, "STEP_BYTES", 4 * 256 * 384)
    paths = samples.save_single(tmp_path / "a", {"w": a}), samples.save_single(tmp_path / "b", {"w": b})
    with monkeypatch.context() as patch:
        if value:
            patch.delattr("shardcheck.compare.pair.in_bands")
        found = diff(*paths)
    assert [hint["value"][:5] for hint in found["hints"]] == ([value] if value else [])
    monkeypatch.setattr(value_pairs, "_LEAST_ELEMENTS", a.numel() + 1)
    assert found == diff(*paths)


@pytest.mark.parametrize("name", ["rotary", "rotary undone", "gate and up", "halves of experts"])
def test_a_well_known_order_needs_no_hashes(result, monkeypatch, name):
    a, b, words = DAMAGE[name]
    monkeypatch.setattr(slices, "_SMALL", 0)
    monkeypatch.delattr(slices, "slice_hashes")
    assert any(words in line for line in diff_lines(result({"w": a}, {"w": b})))


def test_a_well_known_order_is_checked_beyond_the_elements_that_proposed_it(result):
    # Two elements of a row change places, which keeps the sum.
    b = W.roll(24, 0)
    assert result({"w": W}, {"w": changed(b, (47, [20, 21]), b[47, [21, 20]])})["hints"] == []


def test_json_has_every_hint_and_hash(run, tmp_path):
    names = ("shards out of order", "rotary", "doubled", "zeros", "padded", "a shard of zeros")
    a, b = ({name: DAMAGE[name][side].clone() for name in names} for side in (0, 1))
    found = run(
        "diff", samples.save_single(tmp_path / "a", a), samples.save_single(tmp_path / "b", b), "--json"
    ).json
    schemas.validate(found, "diff", "the output")
    assert {name: each["b"] for name, each in found["different"].items()} == samples.described(b)
    moved = [{"start": 12, "stop": 24, "from": 24}, {"start": 24, "stop": 36, "from": 12}]
    assert [{key: hint[key] for key in hint.keys() - {"a", "b"}} for hint in found["hints"]] == [
        {"kinds": ["zero_slices"], "axis": 0, "slices": 12, "ranges": [{"start": 36, "stop": 48}]},
        {"kinds": ["factor"], "value": "2"},
        {"kinds": ["pad"], "with_zeros": True},
        {"kinds": ["interleave"], "axis": 0, "group": 12},
        {"kinds": ["permute"], "axis": 0, "slices": 24, "ranges": moved},
        {"kinds": ["zeros"], "side": "b"},
    ]


def experts(layer, source=lambda expert: expert):
    return {
        f"layers.{layer}.experts.{expert}.{part}.weight": normal(2, 4, seed=3 * source(expert) + number)
        for expert in range(128)
        for number, part in enumerate(("gate", "up", "down"))
    }


def test_a_renamed_layer_of_experts_takes_a_few_lines(run, tmp_path):
    paths = [samples.save_single(tmp_path / f"{layer}", experts(layer)) for layer in (3, 4)]
    rest = "experts.{0..127}.{down,gate,up}.weight"
    assert run("diff", *paths).out.splitlines() == [
        f"missing    layers.3.{rest}, 384 tensors  (only in A)",
        f"extra      layers.4.{rest}, 384 tensors  (only in B)",
        f"hint       B's layers.4.{rest} is A's layers.3.{rest}, renamed",
        "# These statements make B's tensors from A's. Save them in a file for --statements.",
        *(
            f"layers.3.experts.$LAYER_ID.{role}.weight -> layers.4.experts.$LAYER_ID.{role}.weight"
            for role in ("down", "gate", "up")
        ),
        "not equal: 0 tensors identical, 384 missing, 384 extra",
    ]
    assert {len(run("diff", *paths, "--json").json[key]) for key in ("missing", "extra", "hints")} == {384}


def test_experts_that_all_got_the_first_take_a_few_lines(run, tmp_path):
    a, b = experts(0), experts(0, lambda _: 0)
    worst = max(a, key=lambda name: (a[name] - b[name]).abs().max())
    paths = samples.save_single(tmp_path / "a", a), samples.save_single(tmp_path / "b", b)
    different, hint, _ = run("diff", *paths).out.splitlines()
    pattern = "layers.0.experts.{1..127}.{down,gate,up}.weight"
    assert different.startswith(f"different  {pattern}, 381 tensors: 3048 of 3048 elements differ")
    assert f"by at most {(a[worst] - b[worst]).abs().max():.3g}" in different and different.endswith(worst)
    assert hint == f"hint       B's {pattern} is A's layers.0.experts.0.{{down,gate,up}}.weight, copied"


def expanded(pattern):
    if not (found := re.search(r"\{(.*?)\}", pattern)):
        return [pattern]
    choices = []
    for choice in found[1].split(","):
        first, _, last = choice.partition("..")
        choices += range(int(first), int(last) + 1) if last else [first]
    return [
        pattern[: found.start()] + f"{each}{rest}"
        for each in choices
        for rest in expanded(pattern[found.end() :])
    ]


@pytest.mark.parametrize("share", [0.3, 0.9, 1])
def test_a_pattern_means_exactly_its_names(share):
    chance = random.Random(0)
    pairs = {
        f"rank_0{rank}/h.{layer}.e.{expert}.{part}": f"model.{layer + 1}.moe.{expert}.{part}"
        for rank in range(2)
        for layer in range(12)
        for expert in range(5)
        for part in ("up", "w1", "w2")
        if chance.random() < share
    }
    assert sorted(name for each in folded(pairs) for name in expanded(each.text)) == sorted(pairs)
    for pattern, partners in folded_pairs(pairs.items()):
        assert expanded(pattern.text) == pattern.names
        assert set(expanded(partners)) == {pairs[name] for name in pattern.names}


def test_one_cause_in_many_unlike_names_is_one_line():
    hints = [
        {"a": name, "b": name, "kinds": ["round"], "dtype": "float16"}
        for name in ("a", "b.c", "d.e.f", "g.0.h.i")
    ]
    assert hint_lines(hints, {}) == [
        "in 4 tensors, B's are A's, rounded to float16: a, b.c, d.e.f and g.0.h.i"
    ]
