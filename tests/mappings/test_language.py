"""Mapping files as people write them."""

import numpy as np
import pytest

from shardcheck.contract.errors import InputError, Refusal
from shardcheck.mappings.applying import apply
from shardcheck.mappings.files import Unlearnt, load_mapping, parse_mapping
from shardcheck.tensors.evaluation import Evaluator
from shardcheck.tensors.views import Whole

CONFIG = {
    "model_type": "toy",
    "hidden_size": 12,
    "num_attention_heads": 2,
    "num_local_experts": 3,
    "tied": False,
}
ARRAYS = {
    "l.0.q": np.arange(24, dtype=np.float32).reshape(12, 2),
    "l.1.q": np.arange(24, 48, dtype=np.float32).reshape(12, 2),
    "l.1.k": np.arange(48, 56, dtype=np.float32).reshape(4, 2),
}
Q, K = ARRAYS["l.1.q"], ARRAYS["l.1.k"]


def made(text, config=CONFIG):
    sources = {name: Whole(array.shape, "float32", name) for name, array in ARRAYS.items()}
    return Evaluator(ARRAYS).all(apply(parse_mapping(text, "m"), config, sources).views)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            "l.1.q -> x, axis=0, factors='[num_attention_heads, 2, -1]', permute='[0, 2, 1]'",
            Q[[0, 3, 1, 4, 2, 5, 6, 9, 7, 10, 8, 11]],
        ),
        (
            "l.1.q -> x, axis=0, factors='[2, 3, 2]', permute='[1, 0, 2]'",
            Q[[0, 1, 6, 7, 2, 3, 8, 9, 4, 5, 10, 11]],
        ),
        (
            "l.1.q, l.1.k -> x, axis=0, groups=num_attention_heads",
            np.concatenate([Q[:6], K[:2], Q[6:], K[2:]]),
        ),
        ("l.1.q -> a, x, axis=0, sizes='[-1, 2 * num_attention_heads]', groups=2", Q[[4, 5, 10, 11]]),
        ("l.1.k -> x, axis=0, groups=num_attention_heads, repeat=2", K[[0, 1, 0, 1, 2, 3, 2, 3]]),
        ("l.1.k -> x, axis=0, pad='0:2', size=3, groups=2", np.insert(K, [2, 4], 0, axis=0)),
        ("l.1.q -> x, slice='1:head_dim', axis=0", Q[1:6]),
        ("l.1.k -> x, pad='0:4', size=round_up(hidden_size, 5) // 3, axis=0", np.pad(K, ((0, 1), (0, 0)))),
        ("l.1.k^T -> x, multiply=sqrt(hidden_size + 4), add=-1, dtype='float16'", (K.T * 4 - 1).astype("f2")),
        ("l.$LAYER_ID.q -> x, stack=0", np.stack([ARRAYS["l.0.q"], Q])),
        ("l.1.q -> e.$EXPERT_ID, axis=0, count=num_local_experts\ne.2 -> x", Q[8:]),
        ("l.$LAYER_ID.q -> b.${2 * LAYER_ID + 1}\nb.3 -> x", Q),
        ("l.$LAYER_ID.q -> b.$LAYER_ID if has('l.$LAYER_ID.k') and not tied\nb.1 -> x", Q),
        ("l.0.q -> l.1.q\nl.1.q -> x  # the model's, not the result above", Q),
        ("l.9.q -> y if present\nl.1.k -> x if model_type in ['toy']\nl.1.q -> x if tied", K),
        ("dtype 'float64'\nl.1.k -> x", K.astype("f8")),
        ("l.0.** -> _\nl.$LAYER_ID.q -> b.$LAYER_ID_OFFSET\nb.0 -> x", Q),
    ],
)
def test_what_a_line_makes(text, expected):
    found = made(text)["x"]
    assert found.dtype == expected.dtype and np.array_equal(found, expected)


def test_ranks_may_hold_different_layers_under_one_name():
    found = made("ranks 4\nl.$LAYER_ID.q -> x.${LAYER_ID % 1}, shard=0, on='RANK // 2 == LAYER_ID'")
    assert np.array_equal(found["rank1/x.0"], ARRAYS["l.0.q"][6:]) and np.array_equal(
        found["rank2/x.0"], Q[:6]
    )


def test_shares_are_dealt_in_turn_with_the_last_axis_changing_fastest():
    found = made("ranks 8\nl.1.q -> x, shard='[0, 1]', shares='[2, 2]'")
    assert np.array_equal(found["rank1/x"], Q[:6, 1:]) and np.array_equal(found["rank6/x"], Q[6:, :1])


def test_ranks_get_shares_or_copies():
    found = made("ranks 2\nl.1.q -> x, shard=0")
    assert np.array_equal(found["rank1/x"], Q[6:]) and np.array_equal(found["rank1/l.1.k"], K)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("version 2", "line 1: its version is '2', and this release reads 1"),
        ("\n\na b", "line 3: 'a b' has no '->'"),
        ("requir x", "did you mean 'require'"),
        ("a -> b, axs=0", "unknown attribute 'axs'; did you mean 'axis'"),
        ("a.$LAYERID -> b", "did you mean '$LAYER_ID'"),
        ("a -> b, shape='[2, hidden_size *]'", "cannot read '[2, hidden_size *]'"),
        ("a -> b if open('f')", "unknown function 'open'"),
        ("a -> b if [x for x in y]", "has more than arithmetic"),
        ("a -> b, axis=0, c", "names come first"),
        ("a.$LAYER_ID, b -> c", "'b' lacks $LAYER_ID"),
        ("a -> b if " + "(" * 500 + "1" + ")" * 500, "cannot read"),
    ],
)
def test_a_mistyped_line_is_named(text, message):
    with pytest.raises(InputError, match=r"^m: line \d") as error:
        parse_mapping(text, "m")
    assert message in str(error.value)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (
            "l.1.k -> x, shape='[hidden_size, -1]'",
            "'l.1.k' [4, 2] cannot be reshaped to [12, -1] (hidden_size is 12)",
        ),
        (
            "l.1.k -> x, axis=0, factors='[head_dim, -1]', permute='[1, 0]'",
            "not a product of [6, -1] (head_dim is 6)",
        ),
        ("l.1.k -> x, shape='[hiden_size]'", "no key 'hiden_size'; did you mean 'hidden_size'"),
        ("l.1.k -> x, shape='[hidden_size / 5]'", "hidden_size / 5 is 2.4, which is not a whole number"),
        ("l.1.k -> x, shape='[1 // 0]'", "cannot work out"),
        ("l.1.k -> x, shape='[9 ** 9 ** 9 ** 9]'", "cannot work out"),
        (
            "l.$LAYER_ID.qq -> x.$LAYER_ID",
            "neither a tensor of the model nor made earlier; did you mean 'l.0.q'",
        ),
        ("l.1.q, l.1.k -> x, axis=1", "'l.1.q' [12, 2] and 'l.1.k' [4, 2] cannot be joined"),
        (
            "l.1.q, l.1.k -> x, axis=0, groups=num_local_experts",
            "do not make 3 groups (num_local_experts is 3)",
        ),
        ("l.1.q -> l.1.k", "the model's tensor of that name is kept as well"),
        ("l.1.q -> x, function='log'", "function is 'log'"),
        ("l.1.q -> x, shard=0", "needs a line `ranks N`"),
        ("l.1.q -> x, on='RANK == 2'\nranks 2", "none of the 2 ranks gets 'x'"),
        ("l.1.q -> x, on=1\nranks 2", "on is 1, which is no condition"),
        (
            "l.1.q -> x, shard=0, shares=num_local_experts\nranks 2",
            "the 2 ranks of 'x' (num_local_experts is 3)",
        ),
        ("l.1.q -> x, shard=2\nranks 2", "'x' [12, 2] has no such axis"),
        ("l.$LAYER_ID.q -> x.${LAYER_ID % 1}, on='RANK == 0'\nranks 2", "makes 'rank0/x.0' a second time"),
        ("l.1.k -> x, axis=0, groups=3, repeat=2", "does not make 3 groups"),
        ("l.1.q -> x, axis=[0]", "axis is [0]"),
    ],
)
def test_a_line_that_does_not_fit_gives_its_keys_and_sizes(line, message):
    with pytest.raises(Refusal, match=r"^m: line 2: ") as error:
        made(f"version 1\n{line}")
    assert message in str(error.value) and not isinstance(error.value, Unlearnt)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("require tied", "holds only where tied, and in this config tied is False"),
        ("l.$LAYER_ID.q -> x.$LAYER_ID\nothers refused", "no line says what becomes of l.1.k"),
    ],
)
def test_a_config_outside_the_mapping_is_refused_by_name(text, message):
    with pytest.raises(Unlearnt, match=message):
        made(text)


def test_an_empty_file_is_no_mapping():
    with pytest.raises(InputError, match="m: is empty"):
        parse_mapping("# A comment.\n\n", "m")


def test_a_file_is_read_as_an_editor_saved_it(tmp_path):
    (tmp_path / "toy.mapping").write_bytes("\ufeffversion 1\r\n\ta -> b\tif tied \r\n".encode("utf-16-le"))
    assert [rule.right for rule in load_mapping(tmp_path, "toy").rules] == [("b",)]
    with pytest.raises(Unlearnt, match="no mapping for 'llama', only for toy"):
        load_mapping(tmp_path, "llama")
