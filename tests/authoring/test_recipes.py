"""What recipes make, and what a mistake in one gets."""

import copy
import datetime
import re
import tomllib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shardcheck.authoring import values
from shardcheck.authoring.recipes import load_recipe, make_cases
from shardcheck.contract.errors import InputError
from shardcheck.corpus.case import case_files
from shardcheck.impls.reference import Reference
from shardcheck.tensors.dtypes import NUMPY
from tests.helpers import CHECKOUT, cases_of, outcomes

ROWS = {"tensors": {"w": [4, 2]}, "source": {"mesh": {"tp": 2}, "shard": [{"match": "*", "dims": {"tp": 0}}]}}
FILE = "rank-00000.safetensors"
PAGE = (CHECKOUT / "docs/reference/recipes.md").read_text()


def test_a_padded_flat_target_is_the_example_in_the_specification():
    box = {"tensor": "w", "offset": [1, 1], "flat_range": [2, 5], "before": [1], "after": [2]}
    [case] = cases_of({"tensors": {"w": [3, 4]}, "target": {"box": [box]}})
    assert case.tensors["rank0/w"].tolist() == [0, 8, 10, 11, 0, 0]


def test_a_sweep_merges_tables_and_names_its_cases():
    sweep = [{"name": "a"}, {"name": "b", "source": {"mesh": {"tp": 4}}}]
    cases = cases_of({**ROWS, "name": "rows", "sweep": sweep})
    assert {case.id: len(case.request["fragments"]) for case in cases} == {
        "custom/rows-a": 2,
        "custom/rows-b": 4,
    }


def test_braces_expand_and_values_count_on_from_tensor_to_tensor():
    [case] = cases_of({"tensors": {"l{0..1}.{q,k}": [1]}})
    assert {name: tensor.tolist() for name, tensor in case.tensors.items()} == {
        "rank0/l0.q": [1],
        "rank0/l0.k": [2],
        "rank0/l1.q": [3],
        "rank0/l1.k": [4],
    }


@pytest.mark.parametrize("dtype", sorted(NUMPY.keys() - {"bool"}))
def test_unique_values_differ_from_each_other_from_zero_and_from_padding(dtype):
    everything = np.concatenate(
        [values.unique(200, dtype), values.padding((1,), dtype), np.zeros(1, NUMPY[dtype])]
    )
    assert len({element.tobytes() for element in everything}) == 202


@pytest.mark.parametrize(
    ("change", "codes"),
    [
        ({"kind": "drop_fragment", "fragment": "w@1"}, "coverage_gap"),
        ({"kind": "rebox", "fragment": "w@1", "offset": [1, 0]}, "coverage_gap coverage_overlap"),
        ({"kind": "rebox", "fragment": "w@1", "extent": [3, 2]}, "out_of_bounds"),
        ({"kind": "flip_bit", "fragment": "w@0", "reseal": "file"}, "digest_mismatch"),
        ({"kind": "truncate_file", "file": FILE}, "corrupt_file digest_mismatch"),
        ({"kind": "truncate_file", "file": FILE, "reseal": True}, "corrupt_file"),
        ({"kind": "unlist_file", "file": FILE}, "missing_file unexpected_file"),
    ],
)
def test_an_invalid_case_lists_every_code_that_holds(change, codes):
    twin, case = cases_of({**ROWS, "defect": change})
    assert (" ".join(case.codes), case.twin, case.tensors) == (codes, twin.id, {})


def broken(kind, **keys):
    return {"defect": {"kind": kind, **keys}}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"sorce": {}}, "unknown key 'sorce'; did you mean 'source'?"),
        ({"famly": "x"}, "did you mean 'family'?"),
        ({"version": 2}, "version: 2 is not supported"),
        ({"family": "../up"}, "family: "),
        ({"dtype": "bfloat"}, "dtype: unknown value 'bfloat'; did you mean 'bfloat16'?"),
        ({"tensors": {"w": {"shap": [4]}}}, "did you mean 'shape'?"),
        ({"tensors": {"w": [-4, 2]}}, "tensors.w[0]: "),
        ({"tensors": {"w": [2**20, 2**20]}}, "a recipe holds at most"),
        ({"tensors": {"w": [0, 2**70]}}, "a recipe holds at most"),
        ({"tensors": {"w": {"shape": [2], "dtype": "int8", "values": [300]}}}, "int8 cannot hold them"),
        ({"tensors": {"embed": [2], "head": {"tied_to": "embd"}}}, "did you mean 'embed'?"),
        (
            {
                "tensors": {"w": []},
                "source": {"mesh": {"tp": 2}, "shard": [{"match": "w", "dims": {"tp": 0}}]},
            },
            "it has no dimension 0",
        ),
        ({"target": {"mesh": {"tp": 2}, "shard": [{"match": "*", "dims": {"pt": 0}}]}}, "no axis 'pt'"),
        ({"source": {"box": [{"tensor": "w", "extent": [3, 2]}]}}, "would be refused: coverage_gap"),
        ({"sweep": [{"name": "a"}, {"name": "a"}]}, "makes 'custom/case-a' twice"),
        (broken("drop_fragmnt"), "did you mean 'drop_fragment'?"),
        (broken("drop_fragment"), "needs the key 'fragment'"),
        (broken("drop_fragment", fragmnt="*"), "did you mean 'fragment'?"),
        (broken("drop_fragment", fragment="w@7"), "no fragment_id in fragments matches 'w@7'"),
        (broken("flip_bit", fragment="*", element=99), "the payload has 4 elements"),
        (broken("flip_bit", fragment="*", reseal="all"), "leaves the input valid"),
        (broken("alter_digest"), "needs either 'file' or 'fragment'"),
        (broken("rebox", fragment="*", offset=[0, 2**40]), "offset + extent: at most"),
        (broken("rebox", fragment="*", flat_range=[1]), "flat_range: must be [start, stop]"),
        (broken("reshape_payload", fragment="*", shape=[2**70]), "shape: at most"),
        (broken("edit_target", target="*", set={"rank": float("nan")}), "set.rank: JSON cannot hold"),
        (broken("extra_file", file="../x", copy_of=FILE), "not a plain path"),
        ({"edit": [{"kind": ["flip_bit"]}]}, "unknown kind"),
        ({"edit": [{"kind": "missing_file", "file": FILE}]}, "would be refused: missing_file"),
        ({"edit": [{"kind": "flip_bit", "fragment": "w@0", "reseal": "all"}]}, "'w@0' no longer holds"),
    ],
)
def test_a_mistake_is_named(change, message):
    with pytest.raises(InputError) as raised:
        cases_of({**ROWS, **change})
    assert str(raised.value).startswith("recipe")
    assert message in str(raised.value)


def test_a_rule_that_matches_nothing_gets_a_warning():
    with pytest.warns(UserWarning, match="'v' matches no tensor"):
        cases_of({**ROWS, "target": {"shard": [{"match": "v"}]}})


def places(value, path=()):
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield (*path, key)
            yield from places(value[key], (*path, key))


def single_defect_recipes():
    for name in ("structure/flat", "structure/padded", "structure/names", "integrity/rows"):
        recipe = tomllib.loads((CHECKOUT / "cases" / f"{name}.toml").read_text())
        yield from ({**recipe, "defect": one} for one in recipe["defect"])


JUNK = [-1, 0, 2**40, 2**70, 1.5, float("inf"), True, "", "*", [], [0], [[1]], {}, datetime.date(2020, 1, 1)]


@pytest.mark.filterwarnings("ignore:.*matches no tensor")
@settings(max_examples=300)
@given(st.sampled_from(list(single_defect_recipes())), st.sampled_from(JUNK), st.data())
def test_junk_anywhere_gives_an_input_error_or_cases_that_the_reference_passes(recipe, junk, data):
    table = recipe = copy.deepcopy(recipe)
    *path, last = data.draw(st.sampled_from(list(places(recipe))))
    for key in path:
        table = table[key]
    table[last] = junk
    try:
        cases = cases_of(recipe)
    except InputError:
        return
    assert {outcome.verdict for outcome in outcomes(Reference, cases).values()} == {"pass"}


@pytest.mark.parametrize(
    ("encoding", "newline"), [("utf-8-sig", "\r\n"), ("utf-16", "\r\n"), ("utf-8", "\r")]
)
def test_encodings_and_line_endings_make_the_same_bytes(tmp_path, encoding, newline):
    original = CHECKOUT / "cases" / "records" / "unicode-names.toml"
    saved = tmp_path / original.name
    saved.write_text(original.read_text("utf-8"), encoding, newline=newline)
    assert [*map(case_files, make_cases(load_recipe(saved)))] == [
        *map(case_files, make_cases(load_recipe(original)))
    ]


def test_the_documented_recipes_work():
    blocks = re.findall(r"```toml\n(.*?)```", PAGE, re.DOTALL)
    cases = [cases_of(block) for block in blocks if "tensors" in block]
    assert [len(made) for made in cases] == [1, 2]
    for made in cases:
        assert {outcome.verdict for outcome in outcomes(Reference, made).values()} == {"pass"}
