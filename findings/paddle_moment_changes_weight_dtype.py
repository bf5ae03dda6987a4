"""load_state_dict refuses to split a bfloat16 weight that is loaded with its float32 moment.

For optimizer state, find_shard_sources sets `src_var.dtype = target.dtype`, and that record is the weight's
too. Keys are planned in sorted order, so after x.moment1_0 the source of y is taken for float32: "Direct
assignment of Tensors with different types is prohibited".

Seen in paddlepaddle 3.3.1. Exits 1 while the fault is there.
"""

import sys
import tempfile

import paddle
from paddle.distributed import ShardedWeight


def whole(key, values):
    tensor = paddle.to_tensor(values).astype("float32" if "moment" in key else "bfloat16")
    return ShardedWeight(key, tensor, tuple(tensor.shape), tuple(tensor.shape), (0,) * tensor.ndim)


SOURCES = {"a": [1.0, 2.0], "a.moment1_0": [3.0, 4.0]}
CONFIG = {"aoa_statements": ["a -> x, y, axis=0"]}
expected = {"x": [1.0], "x.moment1_0": [3.0], "y": [2.0], "y.moment1_0": [4.0]}

state = {key: whole(key, [-1.0]) for key in expected}
with tempfile.TemporaryDirectory() as folder:
    paddle.distributed.save_state_dict({key: whole(key, values) for key, values in SOURCES.items()}, folder)
    try:
        paddle.distributed.load_state_dict(state, folder, aoa_config=CONFIG)
        actual = {key: weight.local_tensor.astype("float32").tolist() for key, weight in state.items()}
    except AssertionError as error:
        actual = repr(error)

print("expected", expected)
print("actual  ", actual)
sys.exit(int(actual != expected))
