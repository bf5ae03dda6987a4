"""Judging a quantiser. It chooses its own modules and groups, so its config says how its answer is read."""

import math
from collections.abc import Iterable, Iterator, Mapping

import numpy as np

from shardcheck.compare.name_patterns import exactly
from shardcheck.compare.numbers import same
from shardcheck.compare.quantised import Pair, Source
from shardcheck.compare.quantised_model import Judging
from shardcheck.contract.errors import Refusal
from shardcheck.corpus.case import Case
from shardcheck.fixtures.saving import Found
from shardcheck.forms.conversion import Conversion
from shardcheck.forms.quant import quantised
from shardcheck.judge.models import mtp
from shardcheck.judge.outcome import Outcome
from shardcheck.models.dequantising import Matrix, dequantised, groups_of
from shardcheck.models.grains import grain_of, grain_of_cast
from shardcheck.models.links import links_of
from shardcheck.models.model import Model
from shardcheck.models.quantisation import QUANTIZATION_KEY
from shardcheck.models.quantised_modules import (
    activation_scales,
    added_biases,
    lacking_input_scale,
    misdescribed,
)
from shardcheck.tensors.boxes import TensorInfo
from shardcheck.tensors.companions import Companion
from shardcheck.tensors.dtypes import FLOATS, Array

_PLAIN = ("float16", "bfloat16", "float32", "float64")


def judge_quantised(case: Case, conversion: Conversion, found: Found) -> Outcome | tuple[Model, list[str]]:
    """What is wrong with its tensors, or else the model as it is quantised and what could not be told."""
    plain, held, asked = conversion.source.model, found.tensors, conversion.target
    config = found.config if isinstance(found.config, dict) else asked.model.config
    if not isinstance(method := config.get(QUANTIZATION_KEY), dict):
        return Outcome("wrong", f"config.json has no {QUANTIZATION_KEY}", "config_changed")
    if mtp.is_left_out(asked, found):
        if objection := mtp.objection(case, found):
            return Outcome("wrong", objection, "dropped")
        plain = plain.without({"mtp"})
    stems = {name.rpartition(".")[0] for name in held if not name.endswith(".bias")}
    coded = [
        name
        for name, tensor in plain.tensors.items()
        if len(tensor.shape) > 1 and tensor.dtype in _PLAIN
        if (held[name].dtype.name not in _PLAIN if name in held else name.rpartition(".")[0] in stems)
    ]
    try:
        model = quantised(
            plain, method, coded, {n: TensorInfo(a.shape, a.dtype.name) for n, a in held.items()}
        )
        kinds, kind = {each.kind for each in model.schemes.values()}, asked.form.extras["quant"]
        if kind not in kinds:
            return Outcome("wrong", f"no weight is stored as {kind}", "config_changed")
        if misfit := _misfit(model, held):
            return misfit
        if clash := misdescribed(model, method, with_mtp=True):
            return Outcome("wrong", f"config.json describes another model: {clash}", "config_changed")
        return _values(model, case.origins["stored"], held)
    except Refusal as refusal:
        return Outcome("wrong", refusal.message, "config_changed")


def _misfit(model: Model, held: Mapping[str, Array]) -> Outcome | None:
    known = {*model.ties}
    for name, tensor in model.tensors.items():
        for part in model.stored_as.get(name) or [Companion.like(tensor.shape, "{name}", tensor.dtype)]:
            known.add(own := part.name(name))
            if own not in held:
                if part.shapes_value:
                    return Outcome("wrong", f"{own} is missing", "dropped")
            elif held[own].shape != part.shape(tensor.shape):
                sizes = f"{[*held[own].shape]}, and its config calls for {[*part.shape(tensor.shape)]}"
                return Outcome("wrong", f"{own} is {sizes}", "config_changed")
            elif held[own].dtype.name != part.dtype and not {held[own].dtype.name, part.dtype} <= {*_PLAIN}:
                return Outcome("wrong", f"{own} is {held[own].dtype.name}, not {part.dtype}", "dtype_changed")
    extra = held.keys() - known
    if clash := lacking_input_scale(model, model.config[QUANTIZATION_KEY], extra):
        return Outcome("wrong", clash, "config_changed")
    idle = activation_scales(model, extra) | {n for n in added_biases(model, extra) if not held[n].any()}
    if extra := extra - idle:
        return Outcome("wrong", f"the model has no {exactly(sorted(extra))}", "unasked")
    return None


def _values(
    model: Model, original: Mapping[str, Array], held: Mapping[str, Array]
) -> Outcome | tuple[Model, list[str]]:
    def pair(name: str) -> Pair | None:
        def stored(part: Companion) -> Matrix | None:
            return Matrix.of(held[part.name(name)]) if part.name(name) in held else None

        if original[name].dtype.name not in FLOATS:
            return None
        scheme, x = model.schemes.get(name), original[name]
        y = dequantised(scheme, x.shape, stored) if scheme else held[name]
        if scheme and scheme.turned:
            x, y = x.swapaxes(-1, -2), y.swapaxes(-1, -2)
        columns = x.shape[-1]
        grain = grain_of(scheme) if scheme else grain_of_cast(y.dtype.name, columns)
        groups = groups_of(scheme, columns, stored) if scheme else None
        return Pair(_source(x), _source(y), [range(math.prod(x.shape[:-1]))], columns, [grain], groups)

    owners = {
        name: model.ties.get(name, name) for name in held if name in model.tensors or name in model.ties
    }
    changed = [
        n
        for n, owner in owners.items()
        if owner not in model.schemes and not _is_kept(original[owner], held[n])
    ]
    pairs = {name: both for name in model.schemes if (both := pair(name))}
    judging = Judging(pairs, pair, lambda names, work: [*map(work, names)].clear())
    judging.judge(lambda: links_of(model), bool(changed))
    if faults := {name: each.fault for name, each in judging.verdicts.items() if each.fault}:
        first = next(iter(faults.values()))
        names = exactly(name for name, fault in faults.items() if fault == first)
        return Outcome(
            "wrong", f"{names}, where A is the source and B the answer: {first.sentence}", first.cause
        )
    if changed := [name for name in changed if name not in judging.moved]:
        is_cast = held[changed[0]].dtype != original[owners[changed[0]]].dtype
        cause = "dtype_changed" if is_cast else "beyond_rounding"
        return Outcome("wrong", f"{exactly(changed)}: not quantised, and yet changed", cause)
    return model, [*judging.unchecked()]


def _is_kept(original: Array, found: Array) -> bool:
    return same(original.astype(np.float64), found.astype(np.float64))


def _source(values: Array) -> Source:
    def read(bands: Iterable[range]) -> Iterator[Array]:
        matrix = np.ascontiguousarray(values, np.float32).reshape(-1, values.shape[-1])
        return (matrix[rows.start : rows.stop] for rows in bands)

    return read
