import numpy as np
import pytest
import safetensors.torch
import torch

from shardcheck.authoring import values
from shardcheck.contract.errors import Refusal
from shardcheck.layouts.layout import parse_layout
from shardcheck.layouts.placement import place
from shardcheck.tensors import tensorfile
from shardcheck.tensors.arrays import to_numpy, to_torch
from shardcheck.tensors.boxes import TensorInfo
from shardcheck.tensors.digests import describe
from shardcheck.tensors.dtypes import FLOAT4_PAIR, NUMPY


@pytest.mark.parametrize("dtype", NUMPY)
def test_every_bit_survives_the_real_safetensors_library_and_torch(tmp_path, dtype):
    row = values.awkward(dtype)
    arrays = {
        "strided": np.stack([row, row[::-1]]).T,
        "scalar": row[:1].reshape(()),
        "empty": row[:0].reshape(0, 3),
    }
    if dtype == FLOAT4_PAIR:
        with pytest.raises(Refusal, match="no scalar"):
            tensorfile.encode({"scalar": arrays.pop("scalar")})
    (tmp_path / "f").write_bytes(tensorfile.encode(arrays))
    loaded = safetensors.torch.load_file(tmp_path / "f")
    for name, array in arrays.items():
        assert describe(to_numpy(loaded[name])) == describe(to_numpy(to_torch(array))) == describe(array)
    assert describe(to_numpy(loaded["strided"].T)) == describe(arrays["strided"].T)


def test_lazy_flags_and_byte_order_are_resolved():
    assert to_numpy(torch.tensor([1 + 2j]).conj()).tolist() == [1 - 2j]
    assert to_numpy(np.array([1], ">i4")).tobytes() == b"\1\0\0\0"


@pytest.mark.parametrize("length", range(1, 14))
def test_pieces_are_cut_as_nested_torch_chunks(length):
    def chunks(tensor, count):
        return [*tensor.chunk(count), *[tensor[:0]] * count][:count]

    layout = parse_layout(
        {"mesh": {"a": 3, "b": 2}, "shard": [{"match": "*", "dims": {"b": 0, "a": 0}}]}, "test"
    )
    whole = torch.arange(length)
    expected = [inner.tolist() for outer in chunks(whole, 3) for inner in chunks(outer, 2)]
    pieces = place(layout, {"w": TensorInfo((length,), "int64")})
    assert [whole[piece.box.slices].tolist() for piece in pieces] == expected
