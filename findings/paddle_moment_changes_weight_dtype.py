"""load_state_dict refuses a bfloat16 weight if its float32 moment comes first in the state dict.

For optimizer state, find_shard_sources sets `src_var.dtype = target.dtype`, and that record is the weight's
too. The weight is then taken for float32: "Direct assignment of Tensors with different types is prohibited".
The same state dict loads with the weight first.

Seen in Paddle 3.3.1. Exits 1 while the fault is there.
"""

import sys
import tempfile

import paddle
from paddle.distributed import ShardedWeight


def whole(key, values, dtype="float32"):
    tensor = paddle.to_tensor(values).astype(dtype)
    return ShardedWeight(key, tensor, tuple(tensor.shape), tuple(tensor.shape), (0,) * tensor.ndim)


def load(folder, keys):
    state = {key: whole(key, [-1.0], "float32" if "moment" in key else "bfloat16") for key in keys}
    try:
        paddle.distributed.load_state_dict(state, folder, aoa_config={"aoa_statements": ["a -> x"]})
    except AssertionError as error:
        return repr(error)
    return {key: weight.local_tensor.astype("float32").tolist() for key, weight in state.items()}


with tempfile.TemporaryDirectory() as folder:
    saved = {"a": whole("a", [1.0], "bfloat16"), "a.moment1_0": whole("a.moment1_0", [2.0])}
    paddle.distributed.save_state_dict(saved, folder)
    expected = load(folder, ["x", "x.moment1_0"])
    actual = load(folder, ["x.moment1_0", "x"])

print("expected", expected)
print("actual  ", actual)
sys.exit(int(actual != expected))
