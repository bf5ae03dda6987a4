import json

import pytest
import torch

from shardcheck.commands.diff import distances
from shardcheck.contract import schemas
from tests.checkpoints import samples
from tests.checkpoints.samples import model


@pytest.fixture
def diff(run, tmp_path):
    """Compares two dicts of tensors in different formats. `saved` names the sides that are digests."""

    def call(a, b, *options, saved=""):
        paths = {
            "a": samples.save_dcp(tmp_path / "a", a),
            "b": samples.save_single(tmp_path / "b.safetensors", b),
        }
        for side in saved:
            text = run("digest", paths[side], "--json").out
            paths[side] = tmp_path / f"{side}.digest"
            # As PowerShell redirects it.
            paths[side].write_text(text, encoding="utf-16", newline="\r\n")
        done = run("diff", *paths.values(), "--json", *options)
        schemas.validate(done.json, "diff", "the output")
        words = run("diff", *paths.values(), *options)
        assert done.status == words.status == (0 if done.json["equal"] else 1)
        assert words.out.splitlines()[-1].startswith("equal" if done.json["equal"] else "not equal")
        return done.json

    return call


@pytest.mark.parametrize("saved", ["", "a", "b", "ab"])
def test_equal_tensors(diff, saved):
    result = diff(model(), model(), saved=saved)
    assert result["equal"] and result["identical"] == len(model())


@pytest.mark.parametrize("saved", ["", "a", "b", "ab"])
def test_missing_extra_and_different(diff, saved):
    changed = {**model(), "new": torch.ones(9), "mask": ~model()["mask"]}
    del changed["norm.bias"]
    result = diff(model(), changed, saved=saved)
    assert (result["missing"], result["extra"], list(result["different"])) == (
        ["norm.bias"],
        ["new"],
        ["mask"],
    )
    assert not result["equal"] and not result["hints"]


def test_differences_are_counted_and_sized_across_bands(diff, monkeypatch, small_steps):
    monkeypatch.setattr(distances, "_SLICE_ELEMENTS", 3)
    a, b = torch.full((6, 10), 4.0), torch.full((6, 10), 4.0)
    b[2, 3], b[4, 0], b[5, 9] = 5, 2, float("nan")
    assert diff({"w": a}, {"w": b})["different"]["w"]["values"] == {
        "elements": 60,
        "different": 3,
        "beyond_tolerance": 3,
        "not_finite": 1,
        "max_absolute": 2,
        "max_relative": 1,
        "first": {"index": [2, 3], "a": "4.0", "b": "5.0"},
    }


NAN, INFINITY = float("nan"), float("inf")


@pytest.mark.parametrize(
    ("a", "b", "options", "equal"),
    [
        ([0.0], [-0.0], [], False),
        ([0.0], [-0.0], ["--atol", "0"], True),
        ([1.0], [1.25], ["--atol", "0.25"], True),
        ([1.0], [1.25], ["--atol", "0.2"], False),
        ([1.0], [1.25], ["--rtol", "0.2"], True),
        ([1.25], [1.0], ["--rtol", "0.2"], False),
        ([NAN, INFINITY, 1], [-NAN, INFINITY, 1.5], ["--atol", "1"], True),
        ([NAN], [1.0], ["--atol", "1e30"], False),
        ([1.0], [INFINITY], ["--rtol", "1"], False),
        ([2**62], [2**62 + 1], ["--atol", "0.5"], False),
        ([1], [1.0], ["--atol", "1"], False),
        ([1 + 1j], [1 + 1.5j], ["--atol", "0.5"], True),
        ([1 + 1j], [1 + 1.5j], ["--atol", "0.4"], False),
        ([1.0], [[1.0]], ["--atol", "1"], False),
    ],
)
def test_tolerance(diff, a, b, options, equal):
    assert diff({"w": torch.tensor(a)}, {"w": torch.tensor(b)}, *options)["equal"] == equal


W = torch.randn(5, 5, generator=torch.Generator().manual_seed(0))
CUBE = torch.arange(24.0).reshape(2, 3, 4)


def test_a_lossy_cast_is_tolerated_unless_a_side_is_only_a_digest(diff, tmp_path):
    assert list(diff({"w": W}, {"w": W.bfloat16()}, "--rtol", "0.01")["tolerated"]) == ["w"]
    assert not diff({"w": W}, {"w": W.bfloat16()}, "--rtol", "0.01", saved="b")["equal"]


HINTS = [
    ({"w": W}, {"v": W}, {"kinds": ["rename"], "b": "v"}),
    ({"w": W}, {"w": W.T}, {"kinds": ["transpose"], "permutation": [1, 0]}),
    ({"w": CUBE}, {"w": CUBE.permute(1, 2, 0)}, {"kinds": ["transpose"], "permutation": [1, 2, 0]}),
    ({"w": CUBE}, {"w": CUBE.reshape(4, 3, 2)}, {"kinds": ["reshape"]}),
    ({"w": CUBE}, {"w": CUBE.bfloat16()}, {"kinds": ["cast"]}),
    ({"w": W.half()}, {"w": W.half().view(torch.bfloat16)}, {"kinds": ["reinterpret"]}),
]


@pytest.mark.parametrize("saved", ["", "a", "b"])
@pytest.mark.parametrize(("a", "b", "hint"), HINTS)
def test_hints(diff, a, b, hint, saved):
    assert diff(a, b, saved=saved)["hints"] == [{"a": "w", "b": "w", **hint}]


def test_several_changes_at_once(diff):
    (hint,) = diff({"other": -W, "w": W}, {"v": W.T.half()})["hints"]
    assert (hint["kinds"], hint["a"]) == (["rename", "transpose", "cast"], "w")


def test_swapped_tensors(diff):
    hints = diff({"k": W, "v": -W}, {"k": -W, "v": W})["hints"]
    assert [(hint["a"], hint["b"]) for hint in hints] == [("v", "k"), ("k", "v")]


def test_no_hint_that_is_only_nearly_true(diff):
    big = torch.arange(400.0).reshape(20, 20)
    nearly = big.T.clone()
    nearly[10, 10] = -1
    assert diff({"w": big}, {"w": nearly})["hints"] == []


@pytest.mark.parametrize("saved", ["", "b"])
def test_statements_lead_from_a_to_b(diff, tmp_path, saved):
    (tmp_path / "map.txt").write_text("# Fuse.\nq^T, k -> qk, axis=0\n")
    a, b = {"q": W, "k": -W, "same": CUBE}, {"qk": torch.cat([W.T, -W]), "same": CUBE}
    assert diff(a, b, "--statements", tmp_path / "map.txt", saved=saved)["equal"]


def test_statements_in_reverse_and_a_forgotten_transpose(diff, tmp_path):
    (tmp_path / "map.txt").write_text("old -> new\n")
    result = diff({"new": W}, {"old": W.T}, "--statements", tmp_path / "map.txt", "--reverse")
    assert [hint["kinds"] for hint in result["hints"]] == [["transpose"]]


def test_fused_macros_take_their_degree_from_b(run, tmp_path):
    gate, up = torch.arange(4.0), torch.arange(10.0, 14)
    parts = samples.save_single(tmp_path / "parts.safetensors", {"g": gate, "u": up})
    (tmp_path / "map.txt").write_text("g, u -> f, fused_ffn, axis=0\n")
    layout = samples.write_layout(tmp_path, {"mesh": {"tp": 2}, "shard": [{"match": "f", "dims": {"tp": 0}}]})
    statements = ["--statements", tmp_path / "map.txt"]
    expected = {"shardcheck": [0.0, 1, 10, 11, 2, 3, 12, 13], "hf": [0.0, 1, 2, 3, 10, 11, 12, 13]}
    for to, numbers in expected.items():
        run("reshard", parts, tmp_path / to, "--layout", layout, "--to", to, *statements)
        assert run("digest", tmp_path / to, "--json").json["tensors"] == samples.described(
            {"f": torch.tensor(numbers)}
        )
        assert run("diff", parts, tmp_path / to, *statements).status == 0


def test_bad_options_and_digest_files(run, tmp_path):
    path, saved = samples.save_single(tmp_path / "w.safetensors", model()), tmp_path / "saved.json"
    document = run("digest", path, "--json").json
    saved.write_text(json.dumps(document))
    (tmp_path / "map.txt").write_text("absent -> b\n")
    run("diff", saved, path, "--statements", tmp_path / "map.txt").assert_refused(saved, "cannot be applied")
    run("diff", path, path, "--statements", tmp_path / "map.txt").assert_refused("map.txt: line 1", "absent")
    run("diff", path, path, "--atol", "nan").assert_refused("--atol")
    run("diff", path, path, "--reverse").assert_refused("--statements")
    del document["tensors"]["mask"]
    saved.write_text(json.dumps(document))
    run("diff", saved, path).assert_refused(saved, "edited")
    saved.write_text(json.dumps({**document, "version": 2}))
    run("diff", saved, path).assert_refused(saved, "version")
