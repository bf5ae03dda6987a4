"""What each reader of a `quantization_config` is given, and how it refuses."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from shardcheck.contract.errors import Refusal
from shardcheck.models.configs import Config
from shardcheck.models.quantisation import QUANTIZATION_KEY
from shardcheck.tensors.boxes import Shape, TensorInfo
from shardcheck.tensors.companions import Companion, Tied

FP8, FP6, FP4 = "float8_e4m3fn", "float6_e2m3fn", "float4_e2m1fn"
FLOATS = {8: FP8, 6: FP6, 4: FP4}
ROWS, COLUMNS = Tied(0), Tied(1)


class Target(NamedTuple):
    """A weight that is quantised."""

    name: str
    shape: Shape
    dtype: str
    # The checkpoint's tensors. They settle only what no config says, such as whether one scale is [] or [1].
    stored: Mapping[str, TensorInfo]

    @property
    def module(self) -> str:
        return self.name.removesuffix(".weight")

    def find(self, pattern: str) -> TensorInfo | None:
        return self.stored.get(Companion(pattern, "", ()).name(self.name))

    def block(self, rows: object, columns: object) -> tuple[int, int]:
        """-1 stands for the whole axis."""
        for size in (rows, columns):
            if type(size) is not int or (size < 1 and size != -1):
                raise unknown(f"a block or group of {size!r}")
        assert isinstance(rows, int) and isinstance(columns, int)
        return self.shape[0] if rows == -1 else rows, self.shape[1] if columns == -1 else columns

    def grid(self, pattern: str, dtype: str, block: tuple[int, int]) -> Companion:
        """One element for each block."""
        axes: tuple[Tied, ...] = Tied(0, block[0]), Tied(1, block[1])
        is_flat = (found := self.find(pattern)) and len(found.shape) == 1 and block[1] == self.shape[1]
        return Companion(pattern, dtype, axes[:1] if is_flat else axes)

    def single(self, pattern: str, dtype: str, shape: Shape = ()) -> Companion:
        found = self.find(pattern)
        return Companion(pattern, dtype, found.shape if found and math.prod(found.shape) == 1 else shape)

    def packed(self, axis: int, bits: int, word: int = 32) -> Tied | int:
        """The axis of words that holds this axis of codes."""
        return -(-self.shape[axis] * bits // word) if word % bits else Tied(axis, word // bits)


def named(kind: str, bits: int) -> str:
    return kind if bits == 4 else f"{kind}-{bits}bit"


def one_of(config: Config, key: str, *known: object) -> Any:
    """The first is the default."""
    value = config.get(key, known[0])
    if not any(type(value) is type(each) and value == each for each in known):
        raise unknown(f"{key} = {value!r}; it reads only {', '.join(map(repr, known))}")
    return value


def unknown(what: str) -> Refusal:
    return Refusal(f"{QUANTIZATION_KEY}: shardcheck does not know {what}", "invalid_document")
