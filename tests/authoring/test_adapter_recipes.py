import json

import numpy as np
import pytest

from shardcheck.authoring.draft import merged
from shardcheck.contract import schemas
from shardcheck.contract.data import CASES
from shardcheck.contract.errors import InputError
from shardcheck.corpus.discovery import find_cases
from shardcheck.impls.reference import Reference
from tests.helpers import cases_of, outcomes

MERGE = {
    "operation": "merge_adapter",
    "tensors": {"q.weight": [2, 2]},
    "adapter": {"config": {"r": 2, "lora_alpha": 4, "target_modules": ["q"]}},
}


def test_a_merge_worked_out_by_hand():
    values = {"q.lora_A.weight": [1, 0.5, 0, -1], "q.lora_B.weight": [1, 0, 0.25, 1]}
    (case,) = cases_of(merged(MERGE, {"adapter": {"values": values}}))
    assert case.tensors["rank0/q.weight"].tolist() == [[1 + 2, 2 + 1], [3 + 0.5, 4 - 1.75]]


def test_the_dora_goldens_hold_a_negative_zero():
    (case,) = find_cases(CASES / "adapter-merge/dora-linear")
    (weight,) = case.tensors.values()
    assert (np.signbit(weight) & (weight == 0)).any()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"adapter": {"config": {"lora_alpha": 6}}}, "scale is 3, which is not a power of two"),
        ({"adapter": {"config": {"use_rslora": True}}}, "not a power of two"),
        ({"adapter": {"values": {"q.lora_A.weight": [0.125]}}}, "multiples of 1/4"),
        ({"adapter": {"values": {"q.lora_A.weight": [0.1]}}}, "not exact in float32"),
        ({"adapter": {"dtype": "bfloat16", "config": {"r": 32}}}, "32 products may round"),
        ({"adapter": {"config": {"use_dora": True}}}, "power-of-two row norms"),
        ({"dtype": "bfloat16", "tensors": {"q.weight": {"shape": [2, 2], "values": [1024]}}}, "in bfloat16"),
        ({"tensors": {"q.weight": {"shape": [2, 2], "values": [1e30]}}}, "even in float64"),
        ({"tensors": {"q.weight": {"shape": [2, 2], "dtype": "int8"}}}, "takes no adapter"),
        ({"adapter": {"config": {"target_modules": ["k"]}}}, "selects no module"),
        ({"adapter": {"config": {"r": 0}}}, r"adapter\.config: r: "),
        ({"adapter": {"config": {"r": 2**40}}}, "use smaller sizes"),
        ({"adapter": {"config": {"rank_pattern": {"(": 2}}}}, "not a regular expression"),
        ({"adapter": {"config": {"lora_bias": True}}}, "lora_bias"),
        ({"adapter": {"config": {"use_rslorra": True}}}, "did you mean 'use_rslora'"),
        ({"adapter": {"save": ["q.wieght"]}}, "did you mean 'q.weight'"),
        ({"kinds": {"k": "conv1d"}}, "kinds: 'k' has no weight matrix"),
        ({"adapter_source": {}}, "needs storage"),
        ({"defect": {"kind": "drop_tensor", "tensor": "*.lora_C.*"}}, "no tensor matches"),
        ({"defect": {"kind": "edit_config", "set": {"lora_alpha": 8}}}, "leaves the input valid"),
    ],
)
def test_a_recipe_that_is_not_exact_or_not_sound_is_refused(change, message):
    with pytest.raises(InputError, match=message):
        cases_of(merged(MERGE, change))


@pytest.mark.parametrize("family", ["load", "artifacts", "merge", "convert"])
def test_requests_follow_their_schemas_and_the_reference_gives_the_listed_codes(family):
    cases = find_cases(CASES / f"adapter-{family}")
    for case in cases:
        schemas.validate(json.loads(case.inputs["request.json"]), f"request-{case.operation}", case.id)
    failed = {name: o.message for name, o in outcomes(Reference, cases).items() if o.verdict != "pass"}
    assert cases and not failed
