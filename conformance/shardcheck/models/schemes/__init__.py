"""Reading a `quantization_config`: the scheme that each quantiser's config gives a weight."""

import re
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from shardcheck.models.configs import Config
from shardcheck.models.quantisation import Scheme
from shardcheck.models.schemes.compressed_tensors import compressed_tensors_scheme
from shardcheck.models.schemes.floats import fp8_scheme, mxfp4_scheme
from shardcheck.models.schemes.gptq import auto_round_scheme, awq_scheme, gptq_scheme
from shardcheck.models.schemes.mlx import mlx_scheme
from shardcheck.models.schemes.modelopt import modelopt_scheme
from shardcheck.models.schemes.on_loading import bitsandbytes_scheme, torchao_scheme
from shardcheck.models.schemes.target import Target, unknown
from shardcheck.tensors.companions import Companion, Tied

_METHODS: dict[str, Callable[[Config, Target], Scheme]] = {
    "fp8": fp8_scheme,
    "gptq": gptq_scheme,
    "awq": awq_scheme,
    "auto-round": auto_round_scheme,
    "compressed-tensors": compressed_tensors_scheme,
    "mxfp4": mxfp4_scheme,
    "modelopt": modelopt_scheme,
    "bitsandbytes": bitsandbytes_scheme,
    "torchao": torchao_scheme,
    "mlx": mlx_scheme,
}


def method_of(config: Config) -> object:
    return config.get("quant_method", "mlx" if {"bits", "group_size"} <= config.keys() else None)


def scheme_of(config: Config, target: Target) -> Scheme:
    """Raises a `Refusal` that names what is unknown."""
    method = method_of(config)
    if not isinstance(method, str) or method not in _METHODS:
        raise unknown(f"the method {method!r}; the methods are {', '.join(_METHODS)}")
    if len(target.shape) != (3 if method == "mxfp4" else 2) and target.name:
        raise unknown(f"how {method} stores {target.name}, which has {len(target.shape)} axes")
    try:
        return _METHODS[method](config, target)
    except (LookupError, TypeError, ValueError, AttributeError, ZeroDivisionError, re.error) as error:
        raise unknown(f"this {method} config ({type(error).__name__}: {error})") from error


def turned_scheme_of(config: Config, target: Target) -> Scheme:
    """For GPT-2's Conv1D, which is [inputs, outputs]. Quantisers store it as they would a linear layer."""

    def turned(part: Companion) -> Companion:
        return replace(
            part, axes=tuple(Tied(1 - a.axis, a.ratio) if isinstance(a, Tied) else a for a in part.axes)
        )

    scheme = scheme_of(config, target._replace(shape=target.shape[::-1]))
    parts: dict[str, Any] = {
        key: turned(part) for key, part in vars(scheme).items() if isinstance(part, Companion)
    }
    return replace(scheme, turned=True, **parts)
