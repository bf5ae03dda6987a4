"""With aoa_config_reverse, "f -> gate, up, fused_ffn" raises AttributeError.

The statement should fuse gate and up again. In reverse, fused_ffn_macro asks for the number of shards of
`dst_ffn_weight_name`, which is None when there are two outputs. Its guard against None tests the other name.

Seen in paddlepaddle 3.3.1. Exits 1 while the fault is there.
"""

import sys
import tempfile

import paddle
from paddle.distributed import ShardedWeight


def whole(key, values):
    tensor = paddle.to_tensor(values)
    return ShardedWeight(key, tensor, tuple(tensor.shape), tuple(tensor.shape), (0,) * tensor.ndim)


SOURCES = {"gate": [[1.0, 2.0]], "up": [[3.0, 4.0]]}
CONFIG = {"aoa_statements": ["f -> gate, up, fused_ffn"], "aoa_config_reverse": True}
expected = {"f": [[1.0, 2.0, 3.0, 4.0]]}

state = {key: whole(key, paddle.full_like(paddle.to_tensor(values), -1)) for key, values in expected.items()}
with tempfile.TemporaryDirectory() as folder:
    paddle.distributed.save_state_dict({key: whole(key, values) for key, values in SOURCES.items()}, folder)
    try:
        paddle.distributed.load_state_dict(state, folder, aoa_config=CONFIG)
        actual = {key: weight.local_tensor.tolist() for key, weight in state.items()}
    except AttributeError as error:
        actual = repr(error)

print("expected", expected)
print("actual  ", actual)
sys.exit(int(actual != expected))
