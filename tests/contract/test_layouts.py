"""Layout rules: composing, dealing, heads, several meshes, and their limits."""

import re
import tomllib
from fnmatch import fnmatchcase

import pytest
from hypothesis import given
from hypothesis import strategies as st

from shardcheck import InputError, check
from shardcheck.contract import patterns
from shardcheck.impls.reference import Reference
from shardcheck.layouts.layout import load_layout, parse_layout
from shardcheck.layouts.placement import place
from shardcheck.tensors.boxes import TensorInfo
from tests.helpers import CHECKOUT, cases_of, outcomes

MEGATRON, VLLM = map(
    tomllib.loads,
    re.findall(r"```toml\n(.*?)```", (CHECKOUT / "docs/reference/layouts.md").read_text(), re.S)[-2:],
)
ROWS = {"match": "*", "dims": {"tp": 0}}


def placed(layout, shapes):
    return place(
        parse_layout(layout, "test"), {name: TensorInfo(tuple(s), "float32") for name, s in shapes.items()}
    )


def rows_by_rank(layout, length):
    ranks = {}
    for piece in placed(layout, {"w": [length, 2]}):
        ranks.setdefault(piece.rank, []).append((piece.box.offset[0], piece.box.stop[0]))
    return list(ranks.values())


@pytest.mark.parametrize("cut", [{"heads": 3}, {"lengths": [[8, 4], [4, 2], [4, 2]]}])
def test_six_query_and_three_kv_heads_on_two_ranks(cut):
    layout = {"mesh": {"tp": 2}, "shard": [ROWS | {"sections": [12, 6, 6], **cut}]}
    assert rows_by_rank(layout, 24) == [[(0, 8), (12, 16), (18, 22)], [(8, 12), (16, 18), (22, 24)]]


def test_the_first_ranks_get_the_heads_that_are_left_over():
    layout = {"mesh": {"tp": 4}, "shard": [ROWS | {"heads": 6}]}
    assert rows_by_rank(layout, 12) == [[(0, 4)], [(4, 8)], [(8, 10)], [(10, 12)]]


def test_neighbours_share_a_head_as_replicas():
    layout = {"mesh": {"tp": 4}, "shard": [ROWS | {"sections": [8, 4], "heads": [4, 2]}]}
    assert [held[1] for held in rows_by_rank(layout, 12)] == [(8, 10), (8, 10), (10, 12), (10, 12)]
    cases = cases_of({"tensors": {"w": [12, 2]}, "source": layout})
    assert sorted(f["replica"]["member_count"] for f in cases[0].request["fragments"]) == [1] * 4 + [2] * 4
    assert [outcome.verdict for outcome in outcomes(Reference, cases).values()] == ["pass"]


def test_a_rule_with_also_cuts_after_the_first_match():
    rules = [{"match": "*", "dims": {"dp": 0}, "also": True}, ROWS, {"match": "w", "dims": {"tp": 1}}]
    layout = {"mesh": {"dp": 2, "tp": 2}, "shard": rules}
    assert rows_by_rank(layout, 8) == [[(0, 2)], [(4, 6)], [(2, 4)], [(6, 8)]]


@pytest.mark.parametrize(
    ("stages", "deal", "layers"),
    [
        (2, {}, ["0.0=0 0.1=1", "0.0=2 0.1=3"]),
        (2, {"virtual": 2}, ["0.0=0 0.1=1 1.0=4 1.1=5", "0.0=2 0.1=3 1.0=6 1.1=7"]),
        (4, {"counts": [1, 2, 2, 2]}, ["0.0=0", "0.0=1 0.1=2", "0.0=3 0.1=4", "0.0=5 0.1=6"]),
        (2, {"counts": [1, 2, 2, 0]}, ["0.0=0 1.0=3 1.1=4", "0.0=1 0.1=2"]),
        (2, {"counts": [1, 10]}, ["0.0=0", " ".join(f"0.{n}={n + 1}" for n in range(10))]),
    ],
)
def test_layers_are_dealt_as_megatron_deals_them(stages, deal, layers):
    """Each entry reads: virtual stage, local number = global number."""
    rule = {"match": "{n}", "over": "pp", "local": True, "prefix": "{v}.", **deal}
    pieces = placed(
        {"mesh": {"pp": stages}, "deal": [rule]}, {str(n): [1] for n in range(" ".join(layers).count("="))}
    )
    assert [" ".join(f"{p.local}={p.tensor}" for p in pieces if p.rank == r) for r in range(stages)] == layers


def megatron_tensors():
    tensors = {"embedding.word_embeddings.weight": [5, 2], "output_layer.weight": [5, 2]}
    for layer in range(5):
        tensors[f"decoder.layers.{layer}.self_attention.linear_qkv.weight"] = [8, 2]
        for expert in range(8):
            tensors[f"decoder.layers.{layer}.mlp.experts.local_experts.{expert}.linear_fc1.weight"] = [4, 2]
    return tensors


def test_the_guides_megatron_layout_puts_experts_on_their_own_mesh():
    # Rank 13 is tp 1, dp 2, pp 1 of the dense mesh, and ep 1, edp 1 of the experts'.
    held = {(p.local, p.tensor, str(p.box)) for p in placed(MEGATRON, megatron_tensors()) if p.rank == 13}
    qkv, fc1 = (
        "decoder.layers.{}.self_attention.linear_qkv.weight",
        "decoder.layers.{}.mlp.experts.local_experts.{}.linear_fc1.weight",
    )
    layers = [(0, 0, 1), (0, 1, 2), (1, 0, 4)]
    assert held == {
        ("model1.output_layer.weight", "output_layer.weight", "[4:5, 0:2]"),
        *((f"model{v}.{qkv.format(local)}", qkv.format(n), "[4:8, 0:2]") for v, local, n in layers),
        *(
            (f"model{v}.{fc1.format(local, e)}", fc1.format(n, 2 + e), rows)
            for v, local, n in layers
            for e in range(2)
            for rows in ("[0:2, 0:2]", "[2:4, 0:2]")
        ),
    }


def test_state_dicts_and_answers_use_local_names_and_join_sections():
    def copy_each_rank(request):
        states = [request.state_dict(rank) for rank in range(16)]
        assert states[13]["model1.decoder.layers.0.mlp.experts.local_experts.1.linear_fc1.weight"].shape == (
            4,
            2,
        )
        return request.answer(states)

    check(copy_each_rank, {"tensors": megatron_tensors(), "source": MEGATRON, "target": MEGATRON})


def test_the_guides_vllm_layout():
    shapes = {f"model.layers.{n}.self_attn.qkv_proj.weight": [24, 2] for n in range(3)}
    shapes["model.layers.2.mlp.experts.w13_weight"] = [5, 4, 2]
    (case,) = cases_of({"tensors": shapes, "target": VLLM})
    assert "target_layout" not in case.request
    held = {key: len(tensor) for key, tensor in case.tensors.items() if key.startswith("rank3/")}
    qkv = "rank3/model.layers.2.self_attn.qkv_proj.weight"
    assert held == {qkv: 4, f"{qkv}#2": 2, f"{qkv}#3": 2, "rank3/model.layers.2.mlp.experts.w13_weight": 2}


def test_a_pattern_leaves_a_scalar_whole():
    rule = ROWS | {"sections": [2, 2], "after": [1], "on": {"pp": -1}}
    pieces = placed({"mesh": {"pp": 2, "tp": 2}, "shard": [rule]}, {"w": [4], "w.step": []})
    assert [(p.rank, p.box.extent, p.after) for p in pieces if p.tensor == "w.step"] == [
        (2, (), ()),
        (3, (), ()),
    ]


DEAL = {"match": "l.{n}", "over": "tp"}


@pytest.mark.parametrize(
    ("layout", "message"),
    [
        ({"shard": [ROWS | {"heads": 5}]}, "a length of 6 is not 5 whole heads"),
        ({"mesh": {"tp": 3}, "shard": [ROWS | {"heads": 2}]}, "cannot share 2 heads"),
        ({"shard": [ROWS | {"heads": [1, 1]}]}, "an entry for 2 sections, but there are 1"),
        ({"shard": [ROWS | {"lengths": [1, 2]}]}, "they add up to 3, not 6"),
        ({"shard": [ROWS | {"lengths": [6]}]}, "one length for each of the 2 places"),
        ({"shard": [ROWS | {"lengths": [3, [3]]}]}, "shard[0].lengths"),
        ({"shard": [ROWS | {"lengths": [3, 3], "heads": 2}]}, "not both"),
        ({"shard": [{"match": "*", "heads": 2}]}, "heads: needs dims"),
        ({"shard": [ROWS, ROWS | {"also": True}]}, "two rules place 'l.0' on the mesh axis 'tp'"),
        ({"shard": [ROWS | {"pad_to": 2}, {"match": "*", "pad_to": 4, "also": True}]}, "both give pad_to"),
        ({"shard": [{"match": "*", "on": {"tp": -3}}]}, "counts from 0 to 1"),
        ({"deal": [DEAL]}, "counts from 0 to 2, which 2 stages cannot share equally"),
        ({"deal": [DEAL | {"counts": [1, 1]}]}, "counts add up to 2"),
        ({"deal": [DEAL | {"counts": [1, 1, 1]}]}, "counts: has 3 entries"),
        ({"deal": [DEAL | {"match": "l.*"}]}, "needs one {n}"),
        (
            {"deal": [DEAL | {"counts": [1, 1, 1, 0], "local": True}]},
            "rank 0 would call both 'l.0' and 'l.2' 'l.0'",
        ),
        ({"meshes": {"e": {"ep": 3}}}, "meshes.e: has 3 ranks, but mesh has 2"),
        (
            {"mesh": {"a": 2, "b": 2}, "meshes": {"e": {"b": 2, "a": 2}}},
            "meshes.e.b: another mesh has this axis",
        ),
        ({"meshes": {"e": {"ep": 2}}, "shard": [ROWS | {"on": {"ep": 0}}]}, "no one mesh has them all"),
        ({"mesh": {"tp": 2**20}}, "1048576 ranks; the limit is 65536"),
        ({"box": [{"tensor": "l.0", "rank": 2**40}]}, "the limit is 65536"),
        (
            {"mesh": {"tp": 2**16}, "shard": [ROWS | {"sections": [0] * 29 + [6]}]},
            "pieces; the limit is 4000000",
        ),
        ({"shard": [ROWS | {"pad_to": 2**62}]}, "elements of padding; the limit is"),
        ({"shard": [ROWS | {"before": [2**62]}]}, "elements of padding; the limit is"),
        ({"flat": [{"match": "*", "over": "tp", "align": 2**62}]}, "elements of padding; the limit is"),
        ({"box": [{"tensor": "l.0", "after": [2**62]}]}, "elements of padding; the limit is"),
    ],
)
def test_a_mistake_is_named(layout, message):
    with pytest.raises(InputError, match=f"^test: .*{re.escape(message)}"):
        placed({"mesh": {"tp": 2}, **layout}, {f"l.{n}": [6] for n in range(3)})


@pytest.mark.parametrize("side", ["source", "target"])
@pytest.mark.parametrize(
    ("tensors", "layout"),
    [
        ({"w": [2048, 2048]}, {"mesh": {"dp": 4096}}),
        ({"w": [2048, 2048]}, {"mesh": {"tp": 4096}, "shard": [ROWS]}),
        ({"w": [2048, 2048]}, {"mesh": {"dp": 512}}),
        ({"w{0..9}": [1]}, {"mesh": {"dp": 2**16}}),
        ({"w": [2]}, {"mesh": {"tp": 2}, "shard": [ROWS | {"pad_to": 2**28}]}),
    ],
)
def test_a_recipe_that_would_be_huge_is_refused(side, tensors, layout):
    with pytest.raises(InputError, match=f"{side}: makes .* a recipe's limit is"):
        cases_of({"tensors": tensors, side: layout})


@pytest.mark.parametrize("text", ["", "# To do\nversion = 1\n", "shard = []", "mesh = { tp = 2 }"])
def test_a_file_without_rules_gets_a_warning(text, tmp_path):
    (tmp_path / "layout.toml").write_text(text)
    with pytest.warns(UserWarning, match="has no rules, so .*whole"):
        load_layout(tmp_path / "layout.toml")


@pytest.mark.parametrize(
    "pattern", ["model.layers.{}.mlp.up", "*.layers.{}.gone.*", "*gone{}*", "gone{}.*.weight"]
)
def test_idle_rules_are_not_tried_on_every_tensor(pattern, monkeypatch):
    tried = []
    monkeypatch.setattr(patterns, "fnmatchcase", lambda *pair: tried.append(pair) or fnmatchcase(*pair))
    layout = parse_layout({"shard": [{"match": pattern.format(n)} for n in range(1000)]}, "test")
    tensors = {f"model.layers.{n}.mlp.weight": TensorInfo((2,), "float32") for n in range(1000)}
    assert len(place(layout, tensors)) == 1000
    assert layout.warnings(tensors)[10:] == ["test: each of 990 more patterns matches no tensor"]
    assert len(tried) <= 10_000


@given(st.lists(st.text("ab.[*", max_size=5)), st.text("ab.*?[]!", max_size=6))
def test_the_index_finds_what_fnmatch_does(names, pattern):
    assert patterns.Names(names).matching(pattern) == {name for name in names if fnmatchcase(name, pattern)}
