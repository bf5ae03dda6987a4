"""Planning a mixture of experts, side by side with Paddle's engine. Run it where Paddle is installed:

    tox exec -e paddle -- python tests/benchmarks/planning.py

Each timing covers parsing the statements, checking them, and planning every shard of every target.
Exits 1 if the plans differ, or if a goal is missed.
"""

import argparse
import gc
import statistics
import sys
import time

from paddle.distributed.flex_checkpoint.aoa.aoa_engine import AOAEngine
from paddle.distributed.flex_checkpoint.dcp.sharded_weight import ShardedWeightDesc

from shardcheck.reference.transforms import Box, Planner, Sharded, output_tensors

LAYER = "model.layers.$LAYER_ID"
EXPERT = f"{LAYER}.mlp.experts.$EXPERT_ID"
STATEMENTS = [
    ", ".join(f"{LAYER}.self_attn.{part}_proj.weight^T" for part in "qkv")
    + f" -> {LAYER}.self_attn.qkv_proj.weight, fused_qkv, num_heads=32, num_key_value_groups=4",
    f"{LAYER}.self_attn.o_proj.weight^T -> {LAYER}.self_attn.o_proj.weight",
    f"{LAYER}.mlp.gate.weight^T -> {LAYER}.mlp.gate.weight, dtype='float32'",
    f"{EXPERT}.gate_proj.weight^T, {EXPERT}.up_proj.weight^T -> {EXPERT}.up_gate_proj.weight, fused_ffn",
    f"{EXPERT}.down_proj.weight^T -> {EXPERT}.down_proj.weight",
]
HIDDEN, WIDTH, HEAD = 2048, 768, 128


def tables(layers, experts):
    """Whole sources, and targets cut in two along their last axis."""
    shapes = {"model.embed_tokens.weight": (151936, HIDDEN)}
    for layer in (f"model.layers.{n}" for n in range(layers)):
        for part, heads in (("q", 32), ("k", 4), ("v", 4)):
            shapes[f"{layer}.self_attn.{part}_proj.weight"] = (heads * HEAD, HIDDEN)
        shapes[f"{layer}.self_attn.o_proj.weight"] = (HIDDEN, 32 * HEAD)
        shapes[f"{layer}.mlp.gate.weight"] = (experts, HIDDEN)
        for expert in (f"{layer}.mlp.experts.{n}" for n in range(experts)):
            shapes[f"{expert}.gate_proj.weight"] = shapes[f"{expert}.up_proj.weight"] = (WIDTH, HIDDEN)
            shapes[f"{expert}.down_proj.weight"] = (HIDDEN, WIDTH)
    sources = {key: Sharded(shape, "bfloat16", [Box.whole(shape)]) for key, shape in shapes.items()}
    targets = {
        key: Sharded(
            (rows, columns), dtype, [Box((0, n * columns // 2), (rows, columns // 2)) for n in (0, 1)]
        )
        for key, ((rows, columns), dtype) in output_tensors(STATEMENTS, sources).items()
    }
    return sources, targets


def ours(sources, targets):
    planner = Planner(STATEMENTS, sources, targets)
    return [planner.plan(key, box) for key, row in targets.items() for box in row.shards]


def paddles(sources, targets):
    engine = AOAEngine({"aoa_statements": STATEMENTS, "enable_traceback": False}, sources, targets)
    return [engine.find_shard_sources(shard) for shards in targets.values() for shard in shards]


def for_paddle(table):
    return {
        key: [ShardedWeightDesc(key, box.extent, row.shape, box.offset, row.dtype) for box in row.shards]
        for key, row in table.items()
    }


def as_ours(mapping):
    target, source = (
        Box(d.global_offset, d.local_shape) for d in (mapping.target_slice, mapping.source_slice)
    )
    return target, mapping.source_slice.key, source, tuple(mapping.postprocess_list or ())


def timed(plan, inputs, repeats):
    """The median CPU time, and the plans."""
    # Otherwise the collector, for either planner, keeps walking Paddle's modules and the inputs.
    gc.freeze()
    times = []
    for _ in range(repeats):
        plans = None
        gc.collect()
        start = time.process_time()
        plans = plan(*inputs)
        times.append(time.process_time() - start)
    return statistics.median(times), plans


def growth_between(small, large, rounds):
    """The two sizes take turns, because a shared machine's speed drifts within seconds."""
    return statistics.median(timed(ours, large, 1)[0] / timed(ours, small, 5)[0] for _ in range(rounds))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--layers", type=int, default=60)
    parser.add_argument("--experts", type=int, default=128)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    small = tables(options.layers // 10, options.experts)
    large = tables(options.layers, options.experts)
    growth = growth_between(small, large, 3 * options.repeats)
    our_time, our_plans = timed(ours, large, options.repeats)
    their_time, their_plans = timed(paddles, list(map(for_paddle, large)), options.repeats)
    same = our_plans == [list(map(as_ours, plan)) for plan in their_plans]
    speedup = their_time / our_time
    print(f"{len(large[0])} sources, {len(our_plans)} queries, {sum(map(len, our_plans))} entries")
    print(f"the plans are {'the same' if same else 'DIFFERENT'}")
    print(f"shardcheck {our_time:.2f} s, Paddle {their_time:.2f} s: {speedup:.1f} times faster (goal: 5)")
    print(f"that is {growth:.1f} times our time for {len(small[0])} sources (goal: 13)")
    return 0 if same and speedup >= 5 and growth <= 13 else 1


if __name__ == "__main__":
    sys.exit(main())
