"""load_state_dict gives two readings of one source the operations of the last.

The lists of operations are keyed by source box, so here x is transposed as well.

Seen in paddlepaddle 3.3.1. Exits 1 while the fault is there.
"""

import sys
import tempfile

import paddle
from paddle.distributed import ShardedWeight


def whole(key, values):
    tensor = paddle.to_tensor(values, dtype="float32")
    return ShardedWeight(key, tensor, tuple(tensor.shape), tuple(tensor.shape), (0,) * tensor.ndim)


SOURCES = {"a": [[1.0, 2.0], [3.0, 4.0]]}
STATEMENTS = ["a -> x, permute='[0, 1]'", "a^T -> y"]
expected = {"x": [[1.0, 2.0], [3.0, 4.0]], "y": [[1.0, 3.0], [2.0, 4.0]]}

state = {key: whole(key, paddle.full_like(paddle.to_tensor(values), -1)) for key, values in expected.items()}
with tempfile.TemporaryDirectory() as folder:
    paddle.distributed.save_state_dict({key: whole(key, values) for key, values in SOURCES.items()}, folder)
    paddle.distributed.load_state_dict(state, folder, aoa_config={"aoa_statements": STATEMENTS})
actual = {key: weight.local_tensor.tolist() for key, weight in state.items()}

print("expected", expected)
print("actual  ", actual)
sys.exit(int(actual != expected))
