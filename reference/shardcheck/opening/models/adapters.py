"""What a PEFT adapter does to each tensor of a checkpoint. The adapter itself is held in memory."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from shardcheck.contract.errors import InputError, Refusal, Unsupported
from shardcheck.opening.models.values import Weight
from shardcheck.reference.adapters.lora import LoraModule
from shardcheck.reference.adapters.merging import along_ties
from shardcheck.reference.adapters.variants import residual
from shardcheck.reference.adapters.weight_updates import Delta, Updates, load_updates
from shardcheck.reference.tracing import as_slices, trace
from shardcheck.tensors.boxes import Shape
from shardcheck.tensors.dtypes import Array
from shardcheck.tensors.views import View, Whole


class Factors(NamedTuple):
    """scale x b x a is added to a matrix. As float32, whatever `dtype` they are stored in."""

    b: Array
    a: Array
    scale: float
    # DoRA's length for each row.
    magnitude: Array | None
    dtype: str

    def of_rows(self, start: int, stop: int) -> "Factors":
        magnitude = None if self.magnitude is None else self.magnitude[start:stop]
        return self._replace(b=self.b[start:stop], magnitude=magnitude)


@dataclass(frozen=True)
class Change:
    # For the tensor, or for each matrix that it stacks.
    factors: Sequence[Factors] = ()
    # They fit the tensor with its last two axes swapped.
    turned: bool = False
    # What the adapter puts in the place of the base's tensor, before any factors are added.
    saved: Array | None = None
    # Some rows, and what is put in their place.
    tokens: tuple[Array, Array] | None = None
    # Gives what PiSSA or OLoRA leaves of the base's matrix.
    residual: Callable[[Array], Array] | None = None
    # How often a merge may have rounded the weight on the way.
    roundings: int = 0

    def begun(self, base: Weight) -> "Change":
        """With its residual worked out, which takes the whole matrix."""
        if not self.residual:
            return self
        whole = next(replace(base, turned=False).read([range(base.shape[0])]))
        return replace(self, saved=self.residual(whole), residual=None, roundings=self.roundings + 1)

    def start(self, base: Weight, rows: range) -> Array:
        """The rows that the factors are added to."""
        if self.saved is None:
            values = base.rows(rows)
        else:
            whole = self.saved.reshape(base.shape).transpose(base.order).reshape(-1, base.columns)
            values = whole[rows.start : rows.stop]
        if self.tokens:
            values, (places, new) = values.copy(), self.tokens
            is_here = (rows.start <= places) & (places < rows.stop)
            values[places[is_here] - rows.start] = new[is_here]
        return values

    def within(self, rows: range) -> Iterator[tuple[Factors, range]]:
        """These rows of the tensor, matrix by matrix."""
        height = len(self.factors[0].b)
        for number in range(rows.start // height, -(-rows.stop // height)):
            top = number * height
            own = range(max(rows.start, top), min(rows.stop, top + height))
            yield self.factors[number].of_rows(own.start - top, own.stop - top), own


def changes_of(
    folder: Path, namings: Sequence[Mapping[str, View]], ties: Mapping[str, str]
) -> dict[str, Change]:
    """By the checkpoint's names. A naming gives the views that the adapter's names may stand for.

    Each of the `ties` is a tensor of its own there, since an adapter may change one name and not the other.
    """
    updates, views = _loaded(folder, namings)
    groups = [[owner, *(name for name in ties if ties[name] == owner)] for owner in {*ties.values()}]
    updates = replace(updates, saved=along_ties(updates.saved, updates.config, groups))
    changes: dict[str, Change] = {}
    for name in {**updates.deltas, **updates.saved}:
        for one in trace(views[name]):
            assert isinstance(one.origin, Whole)
            delta, saved = updates.deltas.get(name), updates.saved.get(name)
            change = _part_of(delta, one.at, views[name].shape) if delta else Change()
            if saved is not None:
                change = replace(change, saved=saved[as_slices(one.at)].float().numpy())
            if delta and (start := updates.variants.start):
                change = replace(
                    change, residual=_residual(name, delta, start, one.origin.shape != views[name].shape)
                )
            changes[one.origin.name] = change
    for name, change in _of_variants(updates, views, groups):
        (one, *others) = trace(views[name])
        assert isinstance(one.origin, Whole)
        before = changes.get(one.origin.name, Change())
        if others or before.factors:
            raise InputError(f"--adapter: changes {name} in two ways, or it is stored in parts")
        changes[one.origin.name] = replace(change, saved=before.saved)
    return changes


def mixed(parts: Sequence[tuple[Mapping[str, Change], float]]) -> dict[str, Change]:
    """What adding each adapter's changes, times its weight, does."""
    if len(parts) == 1 and parts[0][1] == 1:
        return dict(parts[0][0])
    changes = {}
    for name in dict.fromkeys(name for each, _ in parts for name in each):
        own = [(each[name], weight) for each, weight in parts if name in each]
        is_added = all(
            change.factors
            and change.saved is None
            and not change.residual
            and change.factors[0].magnitude is None
            for change, _ in own
        )
        if is_added:
            stacks = zip(*(change.factors for change, _ in own), strict=True)
            factors = [_joined(each, [weight for _, weight in own]) for each in stacks]
            changes[name] = Change(factors, roundings=len(own) - 1)
        elif own[1:] or own[0][0].factors:
            raise InputError(f"--adapter: {name} cannot be mixed, since an adapter does more than add to it")
        else:
            # As PEFT does, a mix takes a saved module whole.
            changes[name] = own[0][0]
    return changes


def _joined(parts: Sequence[Factors], weights: Sequence[float]) -> Factors:
    b = np.hstack([weight * each.scale * each.b for each, weight in zip(parts, weights, strict=True)])
    # By name, the narrowest comes first.
    return Factors(b, np.vstack([each.a for each in parts]), 1, None, min(each.dtype for each in parts))


def _of_variants(
    updates: Updates, views: Mapping[str, View], ties: Sequence[Sequence[str]]
) -> Iterator[tuple[str, Change]]:
    for module, bias in updates.variants.biases.items():
        if (name := f"{module}.bias") not in views or views[name].shape != bias.shape:
            raise InputError(
                f"--adapter: lora_bias adds to {name}, which the base lacks or has in another shape"
            )
        added = LoraModule(bias[None], torch.ones(1, 1), updates.config.scale_of(module))
        yield name, Change([_factors(added)])
    tokens = updates.variants.tokens
    # The tokens of a tied head are the embedding's.
    tokens = {
        other: tokens[name] for group in ties for name in tokens.keys() & group for other in group
    } | tokens
    for name, (rows, values) in tokens.items():
        shape = views[name].shape if name in views else ()
        if shape[1:] != values.shape[1:] or not all(0 <= row < shape[0] for row in rows):
            raise InputError(f"--adapter: its trainable tokens do not fit the base's {name}")
        yield name, Change(tokens=(np.array(rows), values.float().numpy()))


def _residual(name: str, delta: Delta, start: str, is_part: bool) -> Callable[[Array], Array]:
    if is_part or delta.modules[1:]:
        raise InputError(f"--adapter: {start} cannot be followed for {name}, which is a stack of matrices")

    def left(values: Array) -> Array:
        matrix, module = torch.tensor(values), delta.modules[0]
        rest = residual(matrix.T if delta.transposed else matrix, start, module.rank, module.scale)
        return (rest.T if delta.transposed else rest).numpy()

    return left


def _loaded(folder: Path, namings: Sequence[Mapping[str, View]]) -> tuple[Updates, Mapping[str, View]]:
    refusals = []
    for views in namings:
        try:
            return load_updates(folder, {name: view.shape for name, view in views.items()}), views
        except Refusal as refusal:
            refusals.append(refusal)
        except Unsupported as error:
            raise InputError(f"--adapter: {error}") from error
    raise refusals[0]


def _part_of(delta: Delta, at: tuple[range, ...], shape: Shape) -> Change:
    """For a tensor that lies `at` these places of the adapted one: all of it, or some rows of one expert."""
    modules = [delta.modules[number] for number in at[0]] if len(shape) == 3 else delta.modules
    factors = list(map(_factors, modules))
    # DoRA scales each output, so those must be the rows.
    if delta.transposed and factors[0].magnitude is not None:
        return Change(factors, turned=True)
    if delta.transposed:
        factors = [each._replace(b=each.a.T, a=each.b.T) for each in factors]
    return Change([each.of_rows(at[-2].start, at[-2].stop) for each in factors])


def _factors(module: LoraModule) -> Factors:
    magnitude = None if module.magnitude is None else module.magnitude.float().numpy()
    dtype = str(module.a.dtype).removeprefix("torch.")
    return Factors(module.b.float().numpy(), module.a.float().numpy(), module.scale, magnitude, dtype)
