"""fused_qkv overwrites a tensor that is named like one of its temporaries.

It cuts q into q0, q1 and so on, and an unrelated q0 is then loaded with the first head of q.

Seen in paddlepaddle 3.3.1. Exits 1 while the fault is there.
"""

import sys
import tempfile

import paddle
from paddle.distributed import ShardedWeight


def whole(key, values):
    tensor = paddle.to_tensor(values, dtype="float32")
    return ShardedWeight(key, tensor, tuple(tensor.shape), tuple(tensor.shape), (0,) * tensor.ndim)


SOURCES = {"q": [1.0, 2.0], "k": [3.0], "v": [4.0], "q0": [9.0]}
STATEMENTS = ["q, k, v -> f, fused_qkv, num_heads=2, num_key_value_groups=1, axis=0"]
expected = {"f": [1.0, 2.0, 3.0, 4.0], "q0": [9.0]}

state = {key: whole(key, paddle.full_like(paddle.to_tensor(values), -1)) for key, values in expected.items()}
with tempfile.TemporaryDirectory() as folder:
    paddle.distributed.save_state_dict({key: whole(key, values) for key, values in SOURCES.items()}, folder)
    paddle.distributed.load_state_dict(state, folder, aoa_config={"aoa_statements": STATEMENTS})
actual = {key: weight.local_tensor.tolist() for key, weight in state.items()}

print("expected", expected)
print("actual  ", actual)
sys.exit(int(actual != expected))
