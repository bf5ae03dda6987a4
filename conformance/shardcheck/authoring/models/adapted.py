"""The oracle's adapters on whole models. No step of a merge rounds, even in bfloat16."""

import math
import zlib
from collections.abc import Mapping

import numpy as np

from shardcheck.authoring.adapters import exact
from shardcheck.authoring.models.values import scrambled
from shardcheck.corpus.peft_sites import weight_sites
from shardcheck.models.model import Model
from shardcheck.tensors.dtypes import NUMPY, Array
from shardcheck.tensors.evaluation import Evaluator, numbered
from shardcheck.tensors.views import View, names_in


def fill(model: Model, kind: str, arrays: Mapping[str, Array], seed: int) -> dict[str, Array]:
    """In steps of scale / 16, a weight is at most 127 and its delta 128, so their sum has 8 bits."""
    assert model.adapter
    made: dict[str, Array] = {}
    sites = weight_sites(model.adapter.config, model)
    for name, pair in model.adapter.adapted.items():
        view = model.in_memory[name]
        for factor in (pair.a, pair.b):
            values = exact.quarters(f"{seed} {factor}", arrays[factor].shape)
            made[factor] = values.astype(NUMPY[view.dtype])
        draws = scrambled(math.prod(view.shape), zlib.crc32(name.encode()) + seed).reshape(view.shape)
        steps = (draws % 127 + 1.0) * np.where(draws // 127 % 2, -1, 1)
        made |= _stored(view, steps * sites[name].scale / 16, arrays)
    return made


def settle(model: Model, kind: str, arrays: Mapping[str, Array]) -> dict[str, Array]:
    assert model.adapter
    evaluate, merged = Evaluator(arrays), dict[str, Array]()
    sites = weight_sites(model.adapter.config, model)
    for name, pair in model.adapter.adapted.items():
        view, a, b, site = model.in_memory[name], arrays[pair.a], arrays[pair.b], sites[name]
        count = len(a) // site.rank
        # An expert has a run of A's rows, and every count-th column of B.
        deltas = [
            exact.delta(name, rows, b[:, n::count], site.scale) for n, rows in enumerate(np.split(a, count))
        ]
        delta = np.stack([one.T if pair.transposed else one for one in deltas]).reshape(view.shape)
        merged |= _stored(view, evaluate(view).astype(np.float64) + delta, arrays)
    for name, copy in model.adapter.saved.items():
        merged |= _stored(model.in_memory[name], arrays[copy], arrays)
    return merged


def split(model: Model, merged: Mapping[str, Array]) -> dict[str, Array]:
    """A base and an adapter that add up to these weights, with each delta nearly as large as its weight."""
    assert model.adapter
    blank = {name: np.zeros(tensor.shape, np.float32) for name, tensor in model.tensors.items()}
    factors = {n: a for n, a in fill(model, "lora", blank, 0).items() if n not in merged}
    arrays, deltas, held = {**merged, **factors}, settle(model, "lora", blank | factors), Evaluator(merged)
    for name, pair in model.adapter.adapted.items():
        view = model.in_memory[name]
        # The search for a cause makes some weights 0.
        ratio = held(view).std() / Evaluator(deltas)(view).std()
        size = np.float32(ratio and 2.0 ** math.floor(math.log2(ratio)))
        arrays[pair.b] = factors[pair.b] * size
        arrays |= {stored: merged[stored] - deltas[stored] * size for stored in names_in(view)}
    for name, copy in model.adapter.saved.items():
        arrays[copy] = held(model.in_memory[name])
        arrays |= {stored: np.flip(merged[stored]).copy() for stored in names_in(model.in_memory[name])}
    return arrays


def _stored(view: View, values: Array, arrays: Mapping[str, Array]) -> dict[str, Array]:
    """The tensors on disk, such that the view of them has these values."""
    parts = {name: arrays[name] for name in names_in(view)}
    numbers, starts = numbered(parts)
    flat = np.concatenate([part.ravel() for part in parts.values()])
    flat[numbers(view)] = exact.narrowed(values.astype(np.float64), view.dtype, next(iter(parts)))
    runs = np.split(flat, starts[1:-1])
    return {name: run.reshape(part.shape) for (name, part), run in zip(parts.items(), runs, strict=True)}
