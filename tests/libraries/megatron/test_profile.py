"""The megatron-tp profile against Megatron's own layers, on gloo ranks."""

import pytest
import torch

from shardcheck.tensors.arrays import to_torch
from tests.profiles.training import save_on_ranks, valid_cases

# Arithmetic does not keep that one's NaNs and infinities apart.
CASES = [case for case in valid_cases("megatron-tp") if "row-parallel-bfloat16" not in case.id]


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    return save_on_ranks("tests.libraries.megatron.profile_layers", CASES, tmp_path_factory.mktemp("layers"))


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.id)
def test_layers_loaded_with_the_shards_behave_as_the_expected_weights(case, saved):
    weights = torch.load(saved / case.id / "weights.pt")
    assert weights
    for name, weight in weights.items():
        assert torch.equal(weight, to_torch(case.tensors[f"rank0/{name}"]).float()), name
