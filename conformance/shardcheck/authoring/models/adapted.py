"""The oracle's adapters on whole models. No step of a merge rounds, even in bfloat16."""

import math
import zlib
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from shardcheck.authoring.adapters import exact
from shardcheck.authoring.models.values import scrambled
from shardcheck.corpus.peft_sites import Site, weight_sites
from shardcheck.models.adapter import Adapted
from shardcheck.models.model import Model
from shardcheck.tensors.dtypes import NUMPY, Array
from shardcheck.tensors.evaluation import Evaluator, numbered
from shardcheck.tensors.views import View, names_in


def fill(model: Model, kind: str, arrays: Mapping[str, Array], seed: int) -> dict[str, Array]:
    """In steps of scale / 16, a weight is at most 127 and its deltas 128, so their sum has 8 bits."""
    assert model.adapter
    made: dict[str, Array] = {}
    for name, terms in _terms(model).items():
        view, least = model.in_memory[name], min(abs(site.scale) for _, site in terms)
        for factor in (factor for pair, _ in terms for factor in (pair.a, pair.b)):
            values = exact.quarters(f"{seed} {factor}", arrays[factor].shape)
            made[factor] = values.astype(NUMPY[view.dtype])
        draws = scrambled(math.prod(view.shape), zlib.crc32(name.encode()) + seed).reshape(view.shape)
        steps = (draws % 127 + 1.0) * np.where(draws // 127 % 2, -1, 1)
        made |= _stored(view, steps * least / 16, arrays)
    # The judge asks what the base has under each name of the answer.
    ties = model.ties if model.adapter.unties(model.ties) else {}
    return made | {head: arrays[owner] for head, owner in ties.items()}


def settle(model: Model, kind: str, arrays: Mapping[str, Array]) -> dict[str, Array]:
    assert model.adapter
    evaluate, merged = Evaluator(arrays), dict[str, Array]()
    for name, terms in _terms(model).items():
        view = model.in_memory[name]
        delta = sum(_delta(pair, site, arrays).reshape(view.shape) for pair, site in terms)
        merged |= _stored(view, evaluate(view).astype(np.float64) + delta, arrays)
    for name, copy in model.adapter.saved.items():
        view = model.in_memory[name]
        merged |= {name: arrays[copy]} if name in model.ties else _stored(view, arrays[copy], arrays)
    return merged


def _terms(model: Model) -> dict[str, list[tuple[Adapted, Site]]]:
    """For each weight, the pairs of factors on it. A scale includes the adapter's weight in the mix."""
    terms: dict[str, list[tuple[Adapted, Site]]] = {}
    for adapter in model.adapter.mix if model.adapter else ():
        sites = weight_sites(adapter.config, model)
        for name, pair in adapter.adapted.items():
            site = replace(sites[name], scale=sites[name].scale * adapter.weight)
            terms.setdefault(name, []).append((pair, site))
    return terms


def _delta(pair: Adapted, site: Site, arrays: Mapping[str, Array]) -> Array:
    """An expert has a run of A's rows, and every count-th column of B."""
    a, b = arrays[pair.a], arrays[pair.b]
    runs = np.split(a, count := len(a) // site.rank)
    deltas = [exact.delta(site.name, rows, b[:, n::count], site.scale) for n, rows in enumerate(runs)]
    return np.stack([one.T if pair.transposed else one for one in deltas])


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
