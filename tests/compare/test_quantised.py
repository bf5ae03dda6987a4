import numpy as np
import pytest

from shardcheck.compare.noise import Grain
from shardcheck.compare.quantised import Pair, verdict_of
from shardcheck.compare.quantised_model import Judging, Link

GROUP = 32


def weights(seed, shape=(256, 256)):
    random = np.random.default_rng(seed)
    return (0.02 * random.standard_t(8, shape)).astype(np.float32)


def rounded(x, bits=4, scales=lambda steps: steps, zero=0):
    groups = x.reshape(len(x), -1, GROUP)
    steps = np.abs(groups).max(2, keepdims=True) / (2 ** (bits - 1) - 0.5)
    codes = np.round(groups / steps).clip(-(2 ** (bits - 1)), 2 ** (bits - 1) - 1)
    return ((codes - zero) * scales(steps)).reshape(x.shape).astype(np.float32)


def pair(x, y, bits=4, base=None, slack=1.5):
    def source(values):
        return lambda bands: (values[rows.start : rows.stop].astype(np.float32) for rows in bands)

    grain = Grain((1, GROUP), 1 / (2 ** (bits - 1) - 0.5) / 12**0.5, slack=slack, is_compensated=slack > 1.5)
    bands = [range(start, min(start + 128, len(x))) for start in range(0, len(x), 128)]
    return Pair(source(x), source(y), bands, x.shape[1], [grain], base=None if base is None else source(base))


def fault(x, y, **options):
    found = verdict_of(both := pair(x, y, **options), both.tally()).fault
    return found and found.cause


def judged(pairs, vectors=None, links=()):
    plain = {name: pair(a[:, None], b[:, None]) for name, (a, b) in (vectors or {}).items()}
    judging = Judging(pairs, plain.get, lambda names, work: [*map(work, names)])
    judging.judge(lambda: links, bool(vectors))
    return judging, {name: each.fault.cause for name, each in judging.verdicts.items() if each.fault}


@pytest.mark.parametrize("slack", [1.5, 4])
@pytest.mark.parametrize("bits", [4, 6, 8])
def test_each_fault_has_its_cause(bits, slack):
    x = weights(bits)
    y = rounded(x, bits)
    wrong = [
        (None, y),
        ("scale", y * 0.95),
        ("scale", y * 1.05),
        ("zero_points", rounded(x, bits, zero=1)),
        ("zero_points", np.concatenate([rounded(x, bits, zero=-1)[:1], y[1:]])),
        ("scales_misplaced", rounded(x, bits, lambda steps: np.roll(steps, 1, 1))),
        ("scales_misplaced", rounded(x, bits, lambda steps: steps[:, [1, 0, 2, 3, 4, 5, 6, 7]])),
        ("reordered", np.roll(y, GROUP, 1)),
        ("reordered", y[:, [1, 0, *range(2, 256)]]),
        ("reordered", y[[1, 0, *range(2, 256)]]),
        ("beyond_rounding", y * np.where(np.arange(256) == 7, 2, 1)[:, None]),
        ("beyond_rounding", y * np.where(np.arange(256) == 7, 2, 1)),
        ("other_tensor", rounded(weights(99), bits)),
        ("unwritten", y * 0),
        ("special_values", np.where(x == x.max(), np.nan, y)),
    ]
    assert [fault(x, each, bits=bits, slack=slack) for _, each in wrong] == [cause for cause, _ in wrong]


@pytest.mark.parametrize("shape", [(1, 32), (2, 64), (8, 32), (64, 32), (3, 256)])
def test_small_matrices_are_not_accused_by_chance(shape):
    for seed in range(40):
        x = weights(seed, shape)
        assert fault(x, rounded(x)) is None


def test_what_is_too_small_or_too_coarse_is_said():
    for shape, bits, is_said in [((256, 256), 4, False), ((256, 256), 2, True), ((2, 64), 4, True)]:
        judging, wrong = judged({"w": pair(x := weights(0, shape), rounded(x, bits), bits)})
        assert (wrong, any("too coarse to tell" in each for each in judging.unchecked())) == ({}, is_said)


def test_an_error_that_only_calibration_could_explain_is_said():
    y = rounded((x := weights(0)) + 0.2 * weights(1))
    assert fault(x, y) == "beyond_rounding"
    judging, wrong = judged({"w": pair(x, y, slack=4)})
    assert not wrong and "calibration" in next(judging.unchecked())


def test_factors_may_move_only_if_both_neighbours_agree():
    up, down, norm = weights(0), weights(1), np.ones(256, np.float32)
    inner, outer = np.random.default_rng(2).uniform(0.5, 2, (2, 256)).astype(np.float32)
    links = [Link("norm", None, ["up"], offset=0), Link("up", None, ["down"])]

    def wrong(new_norm, new_up, new_down):
        pairs = {"up": pair(up, rounded(new_up)), "down": pair(down, rounded(new_down))}
        judging, faults = judged(pairs, {"norm": (norm, new_norm)}, links)
        return faults, "norm" in judging.moved

    moved = up * outer / inner[:, None]
    assert wrong(norm / outer, moved, down * inner) == ({}, True)
    assert wrong(norm / outer, moved, down * inner * 1.05) == ({"up": "scale", "down": "scale"}, True)
    assert wrong(norm / outer, moved, down)[0].keys() == {"up"}
    assert wrong(norm, up * outer, down)[0].keys() == {"up"}
    # Such a norm is left to be compared bit for bit.
    assert wrong(norm / outer, up, down) == ({}, False)
    assert wrong(norm * np.where(np.arange(256) == 3, 1.01, 1), up, down) == ({}, False)
    assert wrong(norm, up * 1.05, down) == ({"up": "scale"}, False)


@pytest.mark.parametrize(("share", "cause"), [(1, None), (0, "not_merged"), (2, "scale")])
def test_a_change_far_below_the_noise_shows_against_the_base(share, cause):
    pairs = {}
    for seed in range(4):
        base, change = weights(seed), 0.01 * weights(seed + 10)
        pairs[str(seed)] = pair(base + change, rounded(base + share * change), base=base)
    judging, wrong = judged(pairs)
    assert (wrong, [*judging.unchecked()]) == (dict.fromkeys(pairs, cause) if cause else {}, [])


def test_a_base_that_is_too_near_is_said():
    for size, phrase in ((1e-4, "too small to tell"), (0, "changes no")):
        x = (base := weights(0)) + size * weights(1)
        judging, wrong = judged({"w": pair(x, rounded(base), base=base)})
        assert not wrong and phrase in next(judging.unchecked())


def test_what_gptq_does_around_huge_activations_is_no_fault():
    """As in SmolLM2-360M's fourth down_proj. In a row of ordinary weights, the same is a fault."""
    x, random = weights(0, (1024, 1024)), np.random.default_rng(1)
    x[87] *= 5
    y = rounded(x)
    y[:, 9] += 0.7 * x[:, 9] + 3 * x[:, 10]
    for row, cause in ((87, None), (88, "beyond_rounding")):
        y[row] = 0.2 * x[row] + 2.5 * random.permutation(x[row])
        assert fault(x, y, slack=4) == cause
