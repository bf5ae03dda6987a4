"""Drawing a chain of statements, with the sources that it needs."""

import math
from dataclasses import dataclass, field
from typing import Any

from shardcheck.strategies.choices import Choices
from shardcheck.strategies.tensors import draw_shape

_CAST_DTYPES = ("float32", "bfloat16", "float16")
# Exact in float32, and on or beside a rounding tie in a narrower float.
_ROUNDED_VALUES = [257.0, 259.0, -1.01171875, 2049.0, 2051.0, 1.5 * 2**-24, 65519.0]


@dataclass
class Chain:
    sources: dict[str, dict[str, Any]] = field(default_factory=dict)
    statements: list[str] = field(default_factory=list)
    # The shape and dtype of each value that nothing has read yet.
    outputs: dict[str, tuple[list[int], str]] = field(default_factory=dict)

    def source(self, shape: list[int], dtype: str) -> str:
        name = f"s{len(self.sources)}"
        self.sources[name] = {"shape": shape} | ({} if dtype == "float32" else {"dtype": dtype})
        return name

    def bind(
        self, inputs: list[str], shape: list[int], dtype: str, attributes: str = "", count: int = 1
    ) -> None:
        names = [f"t{len(self.statements)}{'abc'[part] * (count > 1)}" for part in range(count)]
        self.statements.append(f"{', '.join(inputs)} -> {', '.join(names)}{attributes}")
        self.outputs |= dict.fromkeys(names, (shape, dtype))


def draw_chain(choose: Choices) -> Chain:
    chain, dtypes = Chain(), [dtype for dtype in _CAST_DTYPES if dtype == "float32" or choose.allows(dtype)]
    shape, dtype = draw_shape(choose, least_rank=1), choose.pick(dtypes)
    chain.outputs[chain.source(shape, dtype)] = shape, dtype
    if choose.sometimes():
        chain.sources["s0"]["values"] = _ROUNDED_VALUES[: math.prod(shape)]
    steps = [step for feature, step in _STEPS if feature == "statements" or choose.allows(feature)]
    for _ in range(choose.number(1, 5)):
        name = choose.pick(list(chain.outputs))
        choose.pick(steps)(choose, chain, name, *chain.outputs.pop(name))
    return chain


def _rename(choose: Choices, chain: Chain, name: str, shape: list[int], dtype: str) -> None:
    chain.bind([name], shape, dtype)


def _transpose(choose: Choices, chain: Chain, name: str, shape: list[int], dtype: str) -> None:
    chain.bind([f"{name}^T"], shape[::-1], dtype)


def _permute(choose: Choices, chain: Chain, name: str, shape: list[int], dtype: str) -> None:
    left = list(range(len(shape)))
    order = [left.pop(choose.number(0, len(left) - 1)) for _ in shape]
    chain.bind([name], [shape[axis] for axis in order], dtype, f", permute='{order}'")


def _cast(choose: Choices, chain: Chain, name: str, shape: list[int], dtype: str) -> None:
    to = choose.pick([to for to in _CAST_DTYPES if to == "float32" or choose.allows(to)])
    chain.bind([name], shape, to, f", dtype='{to}'")


def _concat(choose: Choices, chain: Chain, name: str, shape: list[int], dtype: str) -> None:
    axis, length = choose.number(0, len(shape) - 1), choose.number(1, 4)
    operands = [name, chain.source(_with(shape, axis, length), dtype)][:: choose.pick([1, -1])]
    chain.bind(operands, _with(shape, axis, shape[axis] + length), dtype, f", axis={axis}")


def _split(choose: Choices, chain: Chain, name: str, shape: list[int], dtype: str) -> None:
    ways = [(axis, count) for axis, size in enumerate(shape) for count in (2, 3) if size % count == 0]
    if not ways:
        _rename(choose, chain, name, shape, dtype)
        return
    axis, count = choose.pick(ways)
    chain.bind([name], _with(shape, axis, shape[axis] // count), dtype, f", axis={axis}", count)


def _fused_qkv(choose: Choices, chain: Chain, name: str, shape: list[int], dtype: str) -> None:
    """The value at hand is Q. This macro alone does not depend on the layouts."""
    axis = choose.number(0, len(shape) - 1)
    heads = choose.pick([count for count in range(1, 9) if shape[axis] % count == 0])
    groups = choose.pick([count for count in range(1, heads + 1) if heads % count == 0])
    width = shape[axis] // heads * groups
    operands = [name, *(chain.source(_with(shape, axis, width), dtype) for _ in "kv")]
    attributes = f", fused_qkv, num_heads={heads}, num_key_value_groups={groups}, axis={axis}"
    chain.bind(operands, _with(shape, axis, shape[axis] + 2 * width), dtype, attributes)


def _stack(choose: Choices, chain: Chain, name: str, shape: list[int], dtype: str) -> None:
    if len(shape) > 1 and not choose.allows("high_rank"):
        _rename(choose, chain, name, shape, dtype)
        return
    axis = choose.number(0, len(shape))
    operands = [name, *(chain.source(shape, dtype) for _ in range(choose.number(0, 2)))]
    chain.bind(operands, [*shape[:axis], len(operands), *shape[axis:]], dtype, f", stack={axis}")


def _unstack(choose: Choices, chain: Chain, name: str, shape: list[int], dtype: str) -> None:
    if not (axes := [axis for axis, size in enumerate(shape) if size <= 3 and len(shape) > 1]):
        _rename(choose, chain, name, shape, dtype)
        return
    axis = choose.pick(axes)
    chain.bind([name], [*shape[:axis], *shape[axis + 1 :]], dtype, f", unstack={axis}", shape[axis])


def _reshape(choose: Choices, chain: Chain, name: str, shape: list[int], dtype: str) -> None:
    size = math.prod(shape)
    rows = choose.pick([count for count in range(1, 13) if size % count == 0])
    chain.bind([name], [rows, size // rows], dtype, f", shape='[{rows}, {choose.pick([size // rows, -1])}]'")


def _slice(choose: Choices, chain: Chain, name: str, shape: list[int], dtype: str) -> None:
    axis = choose.number(0, len(shape) - 1)
    start = choose.number(0, shape[axis] - 1)
    stop = choose.number(start + 1, shape[axis])
    chain.bind([name], _with(shape, axis, stop - start), dtype, f", slice='{start}:{stop}', axis={axis}")


def _pad(choose: Choices, chain: Chain, name: str, shape: list[int], dtype: str) -> None:
    axis, (before, after) = choose.number(0, len(shape) - 1), choose.numbers(2, 0, 3)
    stop = before + shape[axis]
    attributes = f", pad='{before}:{stop}', size={stop + after}, axis={axis}"
    chain.bind([name], _with(shape, axis, stop + after), dtype, attributes)


def _unequal_split(choose: Choices, chain: Chain, name: str, shape: list[int], dtype: str) -> None:
    axis = choose.number(0, len(shape) - 1)
    if shape[axis] == 1:
        _rename(choose, chain, name, shape, dtype)
        return
    sizes = [first := choose.number(1, shape[axis] - 1), shape[axis] - first]
    chain.bind([name], shape, dtype, f", sizes='{sizes}', axis={axis}", 2)
    for part, size in zip(list(chain.outputs)[-2:], sizes, strict=True):
        chain.outputs[part] = _with(shape, axis, size), dtype


def _interleave(choose: Choices, chain: Chain, name: str, shape: list[int], dtype: str) -> None:
    axis = choose.number(0, len(shape) - 1)
    run = choose.pick([run for run in (1, 2, 3) if shape[axis] % run == 0])
    attributes = f", interleave={run}, axis={axis}"
    chain.bind([name, chain.source(shape, dtype)], _with(shape, axis, 2 * shape[axis]), dtype, attributes)


def _with(shape: list[int], axis: int, size: int) -> list[int]:
    return [*shape[:axis], size, *shape[axis + 1 :]]


# Each with the feature that it needs.
_STEPS = [
    ("statements", _rename),
    ("permute", _transpose),
    ("permute", _permute),
    ("cast", _cast),
    ("concat", _concat),
    ("split", _split),
    ("fused_qkv", _fused_qkv),
    ("stack", _stack),
    ("unstack", _unstack),
    ("reshape", _reshape),
    ("slice", _slice),
    ("pad", _pad),
    ("unequal_parts", _unequal_split),
    ("interleave", _interleave),
]
