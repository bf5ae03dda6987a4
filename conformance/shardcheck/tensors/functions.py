"""The functions that a converter may apply to each element. They work in float32, as torch does."""

from collections.abc import Callable

import numpy as np

from shardcheck.tensors.dtypes import Array

WITH_CONSTANT: dict[str, Callable[[Array, Array], Array]] = {
    "add": np.add,
    "multiply": np.multiply,
    "divide": np.divide,
}
# Libraries round these differently.
INEXACT: dict[str, Callable[[Array], Array]] = {
    "exp": np.exp,
    "-exp": lambda values: -np.exp(values),
    "sigmoid": lambda values: 1 / (1 + np.exp(-values)),
    "tanh": np.tanh,
}
# By how many units in the last place, in float32.
_SLACK = 4


def applied(values: Array, function: str, constant: float = 0) -> Array:
    """Rounded to the dtype of `values`."""
    wide = np.float64 if values.dtype == np.float64 else np.float32
    with np.errstate(all="ignore"):
        if function in INEXACT:
            result = INEXACT[function](values.astype(np.float64)).astype(wide)
        else:
            result = WITH_CONSTANT[function](values.astype(wide), np.asarray(constant, wide))
        return np.asarray(result).astype(values.dtype)


def slack(dtype: str) -> float:
    """The relative error that an inexact function may have in this dtype."""
    return {"bfloat16": 2**-7, "float16": 2**-10}.get(dtype, _SLACK * 2**-23)


def spelled(function: str, constant: float) -> str:
    """As one word, which no dtype has for its name."""
    return f"{function}:{constant!r}"


def parsed(word: str) -> tuple[str, float]:
    function, _, constant = word.partition(":")
    return function, float(constant)
