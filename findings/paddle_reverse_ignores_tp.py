"""In reverse mode, fused_ffn unpacks its source as if one rank had saved it.

Gate and up come out mixed. The opposite statement, run forwards, gives the right plan.
"""

import sys

from paddle.distributed.flex_checkpoint.aoa.aoa_engine import AOAEngine
from paddle.distributed.flex_checkpoint.dcp.sharded_weight import ShardedWeightDesc

# Four rows on two ranks, each rank with a row of gate and then one of up: gate is rows 0 and 2.
sources = {"fused": [ShardedWeightDesc("fused", (2, 1), (4, 1), (start, 0), "float32") for start in (0, 2)]}
targets = {key: [ShardedWeightDesc(key, (2, 1), (2, 1), (0, 0), "float32")] for key in ("gate", "up")}


def rows_of_gate(statements, reverse=False):
    engine = AOAEngine({"aoa_statements": statements, "aoa_config_reverse": reverse}, sources, targets)
    boxes = [entry.source_slice for entry in engine.find_shard_sources(targets["gate"][0])]
    return [box.global_offset[0] + row for box in boxes for row in range(box.local_shape[0])]


expected = rows_of_gate(["fused -> gate, up, fused_ffn, axis=0"])
actual = rows_of_gate(["gate, up -> fused, fused_ffn, axis=0"], reverse=True)

print("expected gate to be read from rows", expected)
print("actual rows", actual)
sys.exit(int(actual != expected))
