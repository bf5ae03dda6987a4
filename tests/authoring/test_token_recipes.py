import pytest

from shardcheck.contract.errors import InputError
from shardcheck.impls.reference import Reference
from tests.helpers import cases_of, outcomes

SEQUENCE = {"L": 6, "gen_start": 4}
RECIPE = {"operation": "blocks", "file": [{"sequences": [SEQUENCE]}]}


def with_sequences(*sequences):
    return {"file": [{"sequences": list(sequences)}]}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (with_sequences({"L": 4, "gen_start": 4}), r"file\[0\].sequences\[0\]: gen_start: must be less"),
        (with_sequences({"gen_start": 1}), "either L or tokens"),
        (with_sequences({**SEQUENCE, "tokens": [1, 2]}), "either L or tokens"),
        (with_sequences({"L": 5, "gen_start": 4}), "split: 'train' has no sequence"),
        (with_sequences(*[{**SEQUENCE, "seq_id": "a"}] * 2), "a seq_id occurs twice"),
        ({"file": [{"name": "a", "sequences": [SEQUENCE]}] * 2}, "another file is named 'a'"),
        ({"file": [{"name": "../a", "sequences": [SEQUENCE]}]}, r"file\[0\].name"),
        ({"topK": 3}, "did you mean 'topk'"),
        ({"defect": {"kind": "flip_bit", "file": "train-1"}}, "did you mean 'train-0'"),
        ({"defect": {"kind": "drop_row", "tensor": "tap"}}, "did you mean 'taps'"),
        ({"defect": {"kind": "shift_index", "column": "row_of"}}, "did you mean 'row_off'"),
        ({"defect": {"kind": "shift_index", "column": "L", "by": 2**63}}, "by: "),
        ({"defect": {"kind": "sidecar_field", "key": "sequences.3.L"}}, "has no 'sequences.3.L'"),
        ({"defect": {"kind": "sidecar_field", "key": "family", "value": "x"}}, "leaves the input valid"),
    ],
)
def test_a_bad_recipe_is_explained(changes, message):
    with pytest.raises(InputError, match=message):
        cases_of(RECIPE | changes)


@pytest.mark.parametrize(
    ("defect", "codes"),
    [
        ({"kind": "flip_bit", "tensor": "row_pos"}, "digest_mismatch invalid_document"),
        ({"kind": "truncate"}, "corrupt_file digest_mismatch"),
        ({"kind": "truncate", "rehash": True}, "corrupt_file"),
        ({"kind": "replace_sidecar"}, "digest_mismatch invalid_document"),
        ({"kind": "replace_sidecar", "text": "[", "rehash": True}, "invalid_document"),
        ({"kind": "escape"}, "unsafe_path"),
        ({"kind": "request_field", "key": "version", "value": 2}, "unsupported_version"),
        ({"kind": "request_field", "key": "split"}, "invalid_document"),
        ({"kind": "metadata_field", "key": "schema"}, "invalid_document"),
        ({"kind": "sidecar_field", "key": "W", "value": 2}, "invalid_document shape_mismatch"),
        ({"kind": "sidecar_field", "key": "sequences.0.gen_start", "value": 0}, "invalid_document"),
        ({"kind": "sidecar_field", "key": "sequences", "value": []}, "invalid_document shape_mismatch"),
        (
            {"kind": "sidecar_field", "key": "sequences.0.L", "value": 2**31 - 1},
            "invalid_document shape_mismatch",
        ),
        (
            {"kind": "sidecar_field", "key": "sequences.0.gen_start", "value": 6},
            "invalid_document shape_mismatch",
        ),
        ({"kind": "drop_row", "tensor": "tokens"}, "digest_mismatch shape_mismatch"),
        ({"kind": "drop_tensor", "tensor": "tok_rank"}, "missing_tensor"),
        ({"kind": "cast_tensor", "tensor": "seq_index", "dtype": "int32"}, "dtype_mismatch"),
    ],
)
def test_a_defect_lists_every_code_and_the_reference_gives_one(defect, codes):
    twin, broken = cases_of(RECIPE | {"defect": defect})
    assert " ".join(broken.codes) == codes
    assert outcomes(Reference, [twin, broken])[broken.id].verdict == "pass"


@pytest.mark.parametrize(
    ("changes", "features"),
    [
        ({"W": 4}, ()),
        ({"W": 3}, ("sliding_window",)),
        (with_sequences(SEQUENCE, {"L": 2, "gen_start": 1}), ("blockless_sequence", "several_sequences")),
        ({"file": RECIPE["file"] * 2}, ("several_token_files",)),
        (
            {"file": [*RECIPE["file"], {"split": "b", "name": "b/0", "sequences": [SEQUENCE]}]},
            ("several_splits", "token_subfolders"),
        ),
    ],
)
def test_features_come_from_the_content(changes, features):
    (case,) = cases_of(RECIPE | {"W": 9} | changes)
    assert case.features == features
