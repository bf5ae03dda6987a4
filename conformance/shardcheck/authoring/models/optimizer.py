"""The oracle's side of `optimizer=adam`. No moment equals a weight, or any other moment."""

import math
from collections.abc import Iterator, Mapping

import numpy as np

from shardcheck.authoring.models.values import scrambled
from shardcheck.contract.errors import Unsupported
from shardcheck.forms.conversion import Conversion
from shardcheck.forms.optimizer import MASTER, STEP
from shardcheck.models.model import Model
from shardcheck.tensors.dtypes import Array

_STEPS = 7
# A master differs from its weight by less than half of the weight's last place, so it rounds to that.
_HALF_A_PLACE = {"bfloat16": 2**15, "float16": 2**12}


def fill(model: Model, choice: str, arrays: Mapping[str, Array], seed: int) -> dict[str, Array]:
    masters = {}
    for name, numbers in _numbers(model, seed):
        if half := _HALF_A_PLACE.get(model.tensors[name].dtype):
            bits = arrays[name].astype(np.float32).view(np.uint32) + numbers % np.uint32(half - 1) + 1
            masters[f"{name}.{MASTER}"] = np.asarray(bits, np.uint32).view(np.float32)
    return masters | moments(model, seed)


def moments(model: Model, seed: int) -> dict[str, Array]:
    """With the step, which is earlier for a higher seed."""
    made = {STEP.name: np.array(_STEPS - seed, np.float32)}
    for name, numbers in _numbers(model, seed):
        halves = numbers.astype(np.float32) + np.float32(0.5)
        made[f"{name}.exp_avg"] = np.asarray((halves - 2**22) / 2**32)
        made[f"{name}.exp_avg_sq"] = np.asarray(halves / 2**40)
    return made


def settle(model: Model, choice: str, arrays: Mapping[str, Array]) -> dict[str, Array]:
    """A target with no optimizer leaves its state aside."""
    return {}


def check_cast(conversion: Conversion, dtype: str) -> None:
    """Raises `Unsupported` where a cast to `dtype` has no one right answer."""
    own = conversion.source.model.config["dtype"]
    if "optimizer" in conversion.source.form.extras and dtype != own:
        if "optimizer" in conversion.target.form.extras:
            raise Unsupported("a cast would change which weights have a master")
        if own != "float32":
            raise Unsupported("a cast could start from the weights or from their masters")


def _numbers(model: Model, seed: int) -> Iterator[tuple[str, Array]]:
    shapes = {name: model.tensors[name].shape for name in model.stored_as}
    sizes = [*map(math.prod, shapes.values())]
    numbers = np.split(scrambled(sum(sizes), seed + 2), np.cumsum(sizes)[:-1])
    return ((name, own.reshape(shape)) for (name, shape), own in zip(shapes.items(), numbers, strict=True))
