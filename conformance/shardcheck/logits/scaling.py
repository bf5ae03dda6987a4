"""Powers of two for a tiny model's weights, such that activations stay near 1 and an epsilon shows."""

import math
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import Any

import torch

from shardcheck.logits.probe import Probe
from shardcheck.logits.reference import Reference
from shardcheck.logits.tokens import QUIET
from shardcheck.tensors.dtypes import FLOATS, Array, dtype_of
from shardcheck.tensors.views import names_in


def calibrated(reference: Reference, values: Mapping[str, Array], ids: Array, epsilon: float | None) -> Probe:
    """One pass, in which each linear layer, table and stack of experts is scaled once its output is known."""
    calibration = _Calibration(reference, {name: _guess(name, array) for name, array in values.items()})
    reference.load(Probe(scales=calibration.scales).scaled(values))
    with ExitStack() as hooks, torch.no_grad():
        for name, module in reference.module.named_modules():
            is_linear = isinstance(module, torch.nn.Linear) or type(module).__name__ == "Conv1D"
            if is_linear or isinstance(module, torch.nn.Embedding) or _are_experts(module):
                hooks.enter_context(module.register_forward_hook(partial(calibration.level, name, ids.shape)))
            elif "Norm" in type(module).__name__ and "PreLayerNorm" not in type(module).__name__:
                hooks.enter_context(module.register_forward_pre_hook(partial(calibration.see_norm, name)))
        reference.forward(ids)
    scales = {name: power for name, power in calibration.scales.items() if power}
    probe = Probe(scales=scales, negated=(*calibration.negated,))
    if not (epsilon and calibration.first_norm):
        return probe
    power = _power(calibration.first_norm / math.sqrt(epsilon))
    return replace(probe, quiet_rows=calibration.quiet_rows, quiet_scale=power)


def _are_experts(module: Any) -> bool:
    return isinstance(getattr(module, "down_proj", None), torch.nn.Parameter)


def _adds_one(norm: Any, given: Any) -> bool:
    weight = norm.weight.clone()
    norm.weight.zero_()
    try:
        return bool(weight.min() > 0) and _size(norm.forward(*given)) > 0.5
    except TypeError:
        # It was called with keywords too.
        return False
    finally:
        norm.weight.copy_(weight)


def _guess(name: str, array: Array) -> int:
    """For what no hook sees, such as experts' first matrices, routers and norms."""
    if dtype_of(array) not in FLOATS or not array.size:
        return 0
    if array.ndim > 1 and not name.endswith("bias"):
        return _power(float(array.std()) * math.sqrt(array.shape[-1]))
    if name.endswith("layer_scalar"):
        return _power(float(abs(array).max()))
    # A router's bias as large as its scores would leave some experts idle.
    return -2 if "e_score" in name or "expert_bias" in name else -1 if array.min() > 0 else 0


def _power(size: float) -> int:
    """Of two, that brings this size nearest to 1."""
    return -round(math.log2(size)) if 0 < size < math.inf else 0


def _size(tensor: torch.Tensor) -> float:
    return float(tensor.square().mean().sqrt())


class _Calibration:
    def __init__(self, reference: Reference, scales: dict[str, int]) -> None:
        self._in_memory, self._done = reference.in_memory, set[str]()
        self.scales = scales
        self.quiet_rows: dict[str, list[int]] = {}
        self.negated: list[str] = []
        # The size of what the first norm is given.
        self.first_norm = 0.0

    def level(self, name: str, shape: tuple[int, ...], module: Any, given: Any, output: Any) -> Any:
        leaf = "down_proj" if _are_experts(module) else "weight"
        view = self._in_memory.get(f"{name}.{leaf}")
        stored = {*names_in(view)} if view else set()
        # A tied head keeps the embedding's scale.
        if not stored or stored & self._done or not isinstance(output, torch.Tensor):
            return output
        self._done |= stored
        if isinstance(module, torch.nn.Embedding) and not self.first_norm and len(stored) == 1:
            self._see_rows(min(stored), given, shape)
        bias = 0 if getattr(module, "bias", None) is None else module.bias
        power = _power(_size(output - bias))
        self.scales |= {each: self.scales[each] + power for each in stored}
        getattr(module, leaf).mul_(2.0**power)
        return (output - bias) * 2.0**power + bias

    def see_norm(self, name: str, module: Any, given: Any) -> None:
        if not (given and isinstance(given[0], torch.Tensor)):
            return
        self.first_norm = self.first_norm or _size(given[0])
        view = self._in_memory.get(f"{name}.weight")
        if view and not (stored := {*names_in(view)}) & self._done and _adds_one(module, given):
            # Else every layer would sharpen attention, until an engine's rounding looked like a fault.
            self._done |= stored
            self.negated += sorted(stored)
            self.scales |= {each: self.scales[each] + 1 for each in stored}
            module.weight.mul_(-2)

    def _see_rows(self, name: str, given: Any, shape: tuple[int, ...]) -> None:
        if given and isinstance(given[0], torch.Tensor) and given[0].shape[-1:] == shape[-1:]:
            looked_up = given[0].reshape(-1, shape[-1]).clone()
            quiet = {*looked_up[:, QUIET].flatten().tolist()}
            looked_up[:, QUIET] = -1
            if rows := sorted(quiet - {*looked_up.flatten().tolist()}):
                self.quiet_rows[name] = rows
