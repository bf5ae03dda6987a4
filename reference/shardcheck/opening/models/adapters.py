"""What a PEFT adapter does to each tensor of a checkpoint. The adapter itself is held in memory."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from shardcheck.contract.errors import InputError, Refusal, Unsupported
from shardcheck.opening.models.values import Weight
from shardcheck.reference.adapters.lora import LoraModule
from shardcheck.reference.adapters.merging import along_ties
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

    def start(self, base: Weight, rows: range) -> Array:
        """The rows that the factors are added to."""
        if self.saved is None:
            return base.rows(rows)
        return (
            self.saved.reshape(base.shape)
            .transpose(base.order)
            .reshape(-1, base.columns)[rows.start : rows.stop]
        )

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
            changes[one.origin.name] = change
    return changes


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
