"""Which tensors of a converted model are missing, extra or different."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

import numpy as np

from shardcheck.compare.numbers import same
from shardcheck.corpus.case import Case
from shardcheck.fixtures.saving import Found
from shardcheck.forms.conversion import Conversion, by_rank
from shardcheck.models.companions import with_companions
from shardcheck.models.model import Model
from shardcheck.systems.hf.layout import mtp_copies
from shardcheck.tensors.dtypes import Array
from shardcheck.tensors.evaluation import Evaluator
from shardcheck.tensors.functions import slack
from shardcheck.tensors.views import View, first_name, names_in


@dataclass(frozen=True)
class Fault:
    name: str
    # These two are None for a tensor that was not asked for, and `actual` for one that is missing.
    view: View | None
    expected: Array | None
    actual: Array | None


def compare(case: Case, conversion: Conversion, found: Found) -> list[Fault]:
    target, evaluate = conversion.target, Evaluator(case.origins["wanted"])
    if found.ranks is None:
        wanted, also = target.holding.whole or {}, target.holding.also
    else:
        wanted, also = by_rank({rank: target.holding.ranks[rank] for rank in found.ranks}), None
    # These copies must be right, but no loader takes them in place of the tensors themselves.
    copies = with_companions(target.model, dict(mtp_copies(target.model))) if also is not None else {}
    allowed, faults = {**copies, **(also or {}), **wanted}, []
    for name, actual in found.tensors.items():
        if (view := allowed.get(name)) is None:
            faults.append(Fault(name, None, None, actual))
            continue
        expected = case.tensors[name] if name in case.tensors else evaluate(view)
        # Where both namings have the name, transformers tells by the shape which is meant.
        if also and name in also and view.shape != actual.shape == also[name].shape:
            view, expected = also[name], evaluate(also[name])
        if not (
            same(expected, actual)
            or ((also is not None or _keeps_values(target.model, view)) and _same_values(expected, actual))
            or (first_name(view) in conversion.rounded and _close(expected, actual))
        ):
            faults.append(Fault(name, view, expected, actual))
    missing = [name for name in wanted if name not in found.tensors]
    if missing and also is not None:
        missing = _still_missing(target.model, wanted, also, found.tensors)
    faults += [Fault(name, allowed[name], evaluate(allowed[name]), None) for name in missing]
    order = {name: number for number, name in enumerate({**wanted, **allowed})}
    return sorted(faults, key=lambda fault: order.get(fault.name, len(order)))


def _keeps_values(model: Model, view: View) -> bool:
    """A cast of these is harmless, as long as it changes no value."""
    return all((tensor := model.tensors.get(name)) and tensor.coarse for name in names_in(view))


def _same_values(expected: Array, actual: Array) -> bool:
    """transformers casts what it loads, so another dtype with the very same values is the same model."""
    if expected.shape != actual.shape or expected.dtype == actual.dtype or actual.dtype.kind == "c":
        return False
    return same(expected.astype(np.float64), actual.astype(np.float64))


def _close(expected: Array, actual: Array) -> bool:
    """As near as exp, or the logarithm that undoes it, comes in float32."""
    if (expected.shape, expected.dtype) != (actual.shape, actual.dtype):
        return False
    error = slack("float32")
    return bool(np.allclose(actual.astype(np.float64), expected.astype(np.float64), error, error))


def _still_missing(
    model: Model, wanted: Mapping[str, View], also: Mapping[str, View], given: Collection[str]
) -> list[str]:
    """Under the naming that the answer uses, what it has under neither."""
    have = {source for name, view in {**also, **wanted}.items() if name in given for source in names_in(view)}
    optional = {name: tensor.optional for name, tensor in model.tensors.items() if tensor.optional}
    begun = {group for name, group in optional.items() if name in have}
    excused = have | {name for name, group in optional.items() if group not in begun}
    uses_others = any(name in also and name not in wanted and name not in model.ties for name in given)
    names = {**also, **wanted} if uses_others else wanted
    missing = []
    for name, view in names.items():
        if name not in model.ties and not excused >= {*names_in(view)}:
            missing.append(name)
            excused |= {*names_in(view)}
    return missing
