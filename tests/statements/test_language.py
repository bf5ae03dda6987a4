"""Parsing, expansion and statements files."""

import codecs
from contextlib import suppress

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shardcheck.contract import schemas
from shardcheck.contract.errors import InputError, Refusal
from shardcheck.reference.transforms import Planner
from shardcheck.statements import Sharded, Step, expand, expansion, read_statements
from shardcheck.statements.keys import nearest

KEYS = ["a", "b", "l.2.w", "l.10.w", "l.2.e.0", "l.2.e.1", "l.10.e.0", "l.10.e.1"]


def flows(*statements, targets=(), reverse=False):
    steps = expand(statements, KEYS, targets, reverse).steps
    return [f"{' '.join(step.inputs)} > {' '.join(step.outputs)}" for step in steps]


@pytest.mark.parametrize(
    ("statement", "expected"),
    [
        ("l.$LAYER_ID.w -> h.$LAYER_ID", ["l.2.w > h.2", "l.10.w > h.10"]),
        ("l.$LAYER_ID_OFFSET.w -> h.$LAYER_ID_OFFSET", ["l.2.w > h.1", "l.10.w > h.9"]),
        (
            "l.$LAYER_ID.e.$EXPERT_ID -> x$EXPERT_ID.$LAYER_ID",
            ["l.2.e.0 > x0.2", "l.10.e.0 > x0.10", "l.2.e.1 > x1.2", "l.10.e.1 > x1.10"],
        ),
        ("l.*.w -> x, axis=0", ["l.2.w l.10.w > x"]),
        ("l.1*.w -> x", ["l.10.w > x"]),
        ("l.$LAYER_ID.e.* -> x$LAYER_ID, axis=0", ["l.2.e.0 l.2.e.1 > x2", "l.10.e.0 l.10.e.1 > x10"]),
        ("a -> t*, axis=0", ["a > t9 t11"]),
        ("a -> p[9:11], axis=0", ["a > p_9 p_10"]),
        ("a^T, b -> x, axis=0", ["a > a_transpose_tmp", "a_transpose_tmp b > x"]),
        ("a -> _", ["a > "]),
        ("_ -> a", [" > a"]),
        ("a -> x, _, axis=0", ["a > x _"]),
    ],
)
def test_expansion(statement, expected):
    assert flows(statement, targets=["t11", "t9.moment1_0", "tx"]) == expected


def test_reverse_swaps_the_order_the_sides_and_the_tables():
    found = flows("h.$LAYER_ID^T -> l.$LAYER_ID.w", "t* -> a, axis=0", targets=["t1", "t2"], reverse=True)
    assert found[:3] == ["a > t1 t2", "l.10.w > h.10_transpose_tmp", "h.10_transpose_tmp > h.10"]
    assert flows("h.$LAYER_ID_OFFSET -> l.$LAYER_ID_OFFSET.w", reverse=True) == [
        "l.10.w > h.11",
        "l.2.w > h.3",
    ]


def test_steps_have_the_documented_json_form():
    statements = ["a^T -> t, dtype='float16'", "a, b -> f, fused_ffn"]
    steps = expand(statements, KEYS).steps
    document = msgspec.json.decode(msgspec.json.encode(steps))
    assert document == [
        {"op": "permute", "inputs": ["a"], "outputs": ["a_transpose_tmp"], "statement": 0, "permutation": []},
        {"op": "cast", "inputs": ["a_transpose_tmp"], "outputs": ["t"], "statement": 0, "dtype": "float16"},
        {"op": "fused_ffn", "inputs": ["a", "b"], "outputs": ["f"], "statement": 1, "axis": 1},
    ]
    schemas.validate(document, "request#/$defs/steps", "steps")
    assert msgspec.convert(document, tuple[Step, ...]) == steps
    with pytest.raises(AttributeError):
        steps[0].axis = 0


@pytest.mark.parametrize(
    ("statement", "column", "words"),
    [
        ("", 1, "expected a name"),
        ("a => b", 3, "expected ',' or '->'"),
        ("a -> b c", 8, "the end of the statement"),
        ("a -> b\nb -> c", 7, "the end of the statement"),
        ("a -> b-c", 7, "'-'"),
        ("0a -> b", 1, "expected a name"),
        ("a -> b, dtype='float16", 15, "never closed"),
        ("a -> b, dtyp='float16'", 9, "did you mean 'dtype'"),
        ("a -> b, dtype='int8'", 9, "must be one of float16"),
        ("a -> b, axis=0, axis=1", 17, "twice"),
        ("a -> b, axis=0, c", 17, "names come first"),
        pytest.param("a -> b, axis=" + "9" * 5000, 14, "at most 18 digits", id="long-integer"),
        ("a -> b, permute='(1, 0)'", 9, "a list of axes"),
        pytest.param("a -> " + "b" * 1001, 6, "at most 1000 characters", id="long-name"),
        ("a^T^T -> b", 1, "one ^T"),
        ("a -> p[2:2], axis=0", 6, "empty"),
        ("a -> _, axis=0", 9, "takes no axis"),
        ("a, b -> f, fused_fnn", 12, "did you mean 'fused_ffn'"),
        ("a -> f, fused_qkv, num_heads=2, num_key_value_groups=1", 1, "not from 1 to 1"),
        ("l.$LAYER_ID.ww -> x.$LAYER_ID", 1, "did you mean 'l.10.w'"),
        ("a -> x*, axis=0", 6, "no list of them"),
    ],
)
def test_a_bad_statement_is_refused_with_its_place_and_cause(statement, column, words):
    with pytest.raises(Refusal) as caught:
        expand(["a -> b", statement], KEYS)
    assert caught.value.code == "invalid_statement"
    assert f"line 2, column {column}: " in caught.value.message and words in caught.value.message


@pytest.mark.parametrize(
    "statements",
    [
        ["a -> p[0:999999999999], axis=0"],
        ["a -> p[0:1500000], axis=0"] * 2,
        ["l.$LAYER_ID.w -> p$LAYER_ID[0:1500000], axis=0"],
    ],
)
def test_the_limit_is_met_before_any_name_is_made(statements, monkeypatch):
    monkeypatch.delattr(expansion._Expander, "steps")
    with pytest.raises(Refusal, match="more than 2000000 names") as caught:
        expand(statements, KEYS)
    assert caught.value.code == "limit_exceeded"


@pytest.mark.parametrize("typo", ["lsyers.4321.weight", "layers.4321.wieght"])
def test_the_nearest_name_is_found_among_many(typo):
    assert "'layers.4321.weight'" in nearest(typo, (f"layers.{n}.weight" for n in range(9000)))


def test_names_from_a_star_count_towards_the_limit():
    with pytest.raises(Refusal, match="more than 2000000 names"):
        expand(["e* -> x, axis=0", "a -> p[0:1999990], axis=0"], [f"e{n}" for n in range(20)])


@pytest.mark.parametrize(
    "encode",
    [
        lambda text: text.encode(),
        lambda text: codecs.BOM_UTF8 + text.replace("\n", "\r\n").encode(),
        lambda text: text.encode("utf-16"),
    ],
)
def test_a_file_keeps_its_line_numbers_past_comments_and_blank_lines(tmp_path, encode):
    path = tmp_path / "convert.txt"
    path.write_bytes(encode("# Größe\n\na^T -> t  # flip\n \t\n  t, bb -> c, axis=0\n"))
    statements = read_statements(path)
    assert [statement.strip() for statement in statements] == ["a^T -> t", "t, bb -> c, axis=0"]
    table = dict.fromkeys("ab", Sharded((2, 2), "float32"))
    with pytest.raises(Refusal, match=r"convert\.txt: line 5, column 6: 'bb' .* did you mean 'b'"):
        Planner(statements, table, {})


def test_bad_syntax_in_a_file_is_an_input_error(tmp_path):
    (tmp_path / "s.txt").write_text("a -> b\n\na → c\n", encoding="utf-8")
    with pytest.raises(InputError, match=r"s\.txt: line 3, column 3"):
        read_statements(tmp_path / "s.txt")


WORDS = [
    *[
        "a",
        "b",
        "_",
        "l.",
        ".w",
        ".e.",
        "$LAYER_ID",
        "$EXPERT_ID",
        "_OFFSET",
        "*",
        "^T",
        "[",
        "]",
        ":",
        "0",
        "2",
    ],
    *[" -> ", ", ", "=", "'", "\n", ", axis=0", ", permute='[1, 0]'", ", dtype='float16'", ", fused_ffn"],
    ", fused_qkv_tp, num_heads=2, num_key_value_groups=1",
]
SOUP = st.lists(st.sampled_from(WORDS), max_size=5).map("".join)


@settings(max_examples=500)
@given(
    st.lists(st.text() | SOUP | st.tuples(SOUP, SOUP).map("a{0[0]} -> b{0[1]}".format), max_size=2),
    st.booleans(),
)
def test_only_a_refusal_comes_out_of_any_text(statements, reverse):
    table = dict.fromkeys(KEYS, Sharded((4, 4), "float32"))
    with suppress(Refusal):
        Planner(statements, table, table, reverse)
