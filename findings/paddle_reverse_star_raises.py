"""With aoa_config_reverse, a statement with * matches no tensor, and the load raises.

"e.*.w -> all" should cut `all` into e.0.w and e.1.w again. star_macro looks for the names on the left in the
checkpoint whichever way the statements run, but in reverse they are in the state dict.

Seen in paddlepaddle 3.3.1. Exits 1 while the fault is there.
"""

import sys
import tempfile

import paddle
from paddle.distributed import ShardedWeight


def whole(key, values):
    tensor = paddle.to_tensor(values)
    return ShardedWeight(key, tensor, tuple(tensor.shape), tuple(tensor.shape), (0,) * tensor.ndim)


SOURCES = {"all": [1.0, 2.0]}
CONFIG = {"aoa_statements": ["e.*.w -> all, axis=0"], "aoa_config_reverse": True}
expected = {"e.0.w": [1.0], "e.1.w": [2.0]}

state = {key: whole(key, paddle.full_like(paddle.to_tensor(values), -1)) for key, values in expected.items()}
with tempfile.TemporaryDirectory() as folder:
    paddle.distributed.save_state_dict({key: whole(key, values) for key, values in SOURCES.items()}, folder)
    try:
        paddle.distributed.load_state_dict(state, folder, aoa_config=CONFIG)
        actual = {key: weight.local_tensor.tolist() for key, weight in state.items()}
    except (AssertionError, SyntaxError, ValueError) as error:
        actual = repr(error)

print("expected", expected)
print("actual  ", actual)
sys.exit(int(actual != expected))
