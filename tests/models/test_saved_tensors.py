import io
import zipfile

import numpy as np
import pytest
import torch

from shardcheck.fixtures.saving import tensor_saved, torch_saved
from shardcheck.tensors.arrays import to_torch
from shardcheck.tensors.dtypes import NUMPY


def members(data):
    """Reading checks each CRC. torch makes up the id, and never reads it."""
    archive = zipfile.ZipFile(io.BytesIO(data))
    return {name: archive.read(name) for name in archive.namelist() if "serialization_id" not in name}


def test_our_pickler_changes_nothing_in_what_torch_saves():
    weight = torch.arange(6.0).reshape(2, 3)
    narrow = [weight.bfloat16(), weight.to(torch.float8_e4m3fn)]
    state = {"weight": weight, "row": weight[1], "narrow": narrow, "step": 7, "text": "x" * 2**17}
    torch.save(state, buffer := io.BytesIO())
    assert members(torch_saved(state)) == members(buffer.getvalue())


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "int64", "bool"])
@pytest.mark.parametrize("shape", [(), (0, 3), (1,), (5, 3)])
def test_the_quick_way_to_save_a_tensor_gives_what_torch_does(dtype, shape):
    for first in (1, 2):
        array = np.arange(first, first + np.prod(shape)).reshape(shape[::-1]).T.astype(NUMPY[dtype])
        assert members(tensor_saved(array)) == members(torch_saved(to_torch(array)))
