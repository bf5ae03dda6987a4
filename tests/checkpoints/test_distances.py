"""The quick ways of measuring a difference, against torch in float64."""

import pytest
import torch

from shardcheck.checkpoints.engine import streaming
from shardcheck.commands.diff import distances
from shardcheck.commands.diff.comparison import diff
from tests.checkpoints import samples

ODD = [0.0, -0.0, 1e-40, 6e-8, -3e38, 3e38, float("inf"), float("nan")]


@pytest.fixture(autouse=True)
def small_slices(monkeypatch):
    monkeypatch.setattr(streaming, "STEP_BYTES", 512)
    monkeypatch.setattr(distances, "_SLICE_ELEMENTS", 50)
    monkeypatch.setattr(distances, "_MANY", 4)
    monkeypatch.setattr(distances, "_PICKED_ELEMENTS", 16)


def pairs(first, second):
    generator = torch.Generator().manual_seed(0)
    for number, odd in enumerate([1.0, *ODD, *ODD]):
        a = torch.randn(21, 19, generator=generator)
        b = a * (1 + 0.02 * torch.randn(21, 19, generator=generator))
        (a if number > len(ODD) else b)[number, 3] = odd
        a[20, 5] = b[20, 5] = 0
        yield f"w{number}", a.to(first), b.to(second)


@pytest.mark.parametrize("tolerance", [None, distances.Tolerance(1e-3, 0.04)])
@pytest.mark.parametrize(
    "dtypes",
    ["bfloat16 bfloat16", "float16 float16", "float32 float32", "float32 bfloat16", "float8_e5m2 float16"],
)
def test_counts_and_maxima(tmp_path, dtypes, tolerance):
    names, firsts, seconds = zip(*pairs(*(getattr(torch, name) for name in dtypes.split())), strict=True)
    paths = [
        samples.save_single(tmp_path / f"{side}.safetensors", dict(zip(names, tensors, strict=True)))
        for side, tensors in (("a", firsts), ("b", seconds))
    ]
    result = diff(*paths, tolerance=tolerance)
    for name, a, b in zip(names, firsts, seconds, strict=True):
        values = (result["different"] | result["tolerated"])[name]["values"]
        x, y = a.double(), b.double()
        differ, finite = x != y, x.isfinite() & y.isfinite()
        beyond = ~torch.isclose(x, y, tolerance.relative, tolerance.absolute) if tolerance else differ
        assert values.pop("first", {}).get("index") == next(iter(beyond.nonzero().tolist()), None)
        assert values == {
            "elements": a.numel(),
            "different": differ.sum().item(),
            "beyond_tolerance": beyond.sum().item(),
            "not_finite": (~finite).sum().item(),
            "max_absolute": pytest.approx((x - y).abs()[finite].max().item(), rel=3e-7),
            "max_relative": pytest.approx(((x - y) / y).abs()[finite & (y != 0)].max().item(), rel=3e-7),
        }


def test_one_changed_bit_is_found_anywhere_across_layouts(tmp_path):
    a = torch.arange(33 * 35, dtype=torch.int16).reshape(33, 35)
    places = [0, 63, 64, 127, 128, 600, a.numel() - 1]
    changed = {f"w{place}": a ^ (a == place) for place in places}
    first = samples.save_dcp(tmp_path / "a", dict.fromkeys(changed, a))
    found = diff(first, samples.save_single(tmp_path / "b.safetensors", changed))["different"]
    for place in places:
        values = found[f"w{place}"]["values"]
        assert (values["different"], values["first"]["index"]) == (1, list(divmod(place, 35)))
