"""In a model case, the judge knows each wrong tensor's view, and where its elements came from."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property

from shardcheck.compare.naming import place
from shardcheck.compare.run_table import UNKNOWN
from shardcheck.corpus.case import Case
from shardcheck.forms.conversion import Conversion, by_rank
from shardcheck.judge.diagnosis.evidence import Evidence
from shardcheck.judge.models.provenance import Provenance
from shardcheck.tensors.dtypes import Array
from shardcheck.tensors.evaluation import Evaluator
from shardcheck.tensors.views import View, names_in

# Runs of 16-bit elements cannot be told at every edge, so a few may stay unknown.
_ENOUGH_KNOWN = 0.75


@dataclass(frozen=True)
class ModelScene:
    """One model case."""

    case: Case
    conversion: Conversion

    @cached_property
    def provenance(self) -> Provenance:
        return Provenance(self.case.origins["wanted"])

    @cached_property
    def source_views(self) -> Mapping[str, View]:
        return by_rank(self.conversion.source.holding.ranks)

    @cached_property
    def holders(self) -> Mapping[str, list[str]]:
        """For each of the model's tensors, the source's that hold some of it."""
        found: dict[str, list[str]] = {}
        for holder, view in self.source_views.items():
            for name in names_in(view):
                found.setdefault(name, []).append(holder)
        return found

    @cached_property
    def target_views(self) -> Mapping[str, View]:
        return by_rank(self.conversion.target.holding.ranks)


class ModelTensor(Evidence):
    def __init__(self, scene: ModelScene, name: str, view: View, expected: Array, actual: Array) -> None:
        super().__init__(name, expected, actual)
        self.scene, self.view = scene, view

    def made_of(self, origin: str) -> Array:
        return Evaluator(self.scene.case.origins[origin])(self.view)

    def padding(self) -> Array:
        return self.want < 0

    def stored(self) -> Iterable[Array]:
        stored, wanted = (self.scene.case.origins[origin] for origin in ("stored", "wanted"))
        # A quantised weight is stored in another shape, or under other names.
        is_plain = all(
            name in stored and stored[name].shape == wanted[name].shape for name in names_in(self.view)
        )
        return [self.made_of("stored")] if is_plain else []

    def shards(self) -> Iterable[tuple[str, Array]]:
        evaluate = Evaluator(self.scene.case.origins["wanted"])
        views = self.source_views.items() if place(self.name).rank is None else ()
        return ((f"rank {place(name).rank}'s shard", evaluate(view)) for name, view in views)

    def base(self) -> Array | None:
        source, target = self.scene.conversion.source.model, self.scene.conversion.target.model
        return self.made_of("stored") if source.adapter and not target.adapter else None

    @cached_property
    def source_views(self) -> Mapping[str, View]:
        """Those that hold some of it."""
        names = (each for name in names_in(self.view) for each in self.scene.holders.get(name, ()))
        return {name: self.scene.source_views[name] for name in names}

    @cached_property
    def moves(self) -> tuple[Array, Array] | None:
        """For the wrong elements: the numbers of those that belong there, and of those that are there."""
        known = self.wrong & (self.got != UNKNOWN) & (self.want >= 0)
        if known.sum() < _ENOUGH_KNOWN * self.wrong.sum():
            return None
        return self.want[known], self.got[known]

    @cached_property
    def want(self) -> Array:
        return self.scene.provenance.of_view(self.view)

    @cached_property
    def got(self) -> Array:
        return self.scene.provenance.of_values(self.actual)
