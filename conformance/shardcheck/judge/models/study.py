"""What is known about one wrong tensor of a converted model."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from shardcheck.corpus.case import Case
from shardcheck.forms.conversion import Conversion, by_rank
from shardcheck.judge.diagnosis.evidence import bits
from shardcheck.judge.models.provenance import UNKNOWN, Provenance
from shardcheck.tensors.dtypes import Array
from shardcheck.tensors.views import View

# Runs of 16-bit elements cannot be told at every edge, so a few may stay unknown.
_ENOUGH_KNOWN = 0.75


@dataclass(frozen=True)
class Setting:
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
    def target_views(self) -> Mapping[str, View]:
        return by_rank(self.conversion.target.holding.ranks)


@dataclass(frozen=True)
class Study:
    setting: Setting
    name: str
    view: View
    expected: Array
    actual: Array

    @cached_property
    def wrong(self) -> Array:
        """Only for tensors of one shape and dtype, as are the two below."""
        return np.asarray(bits(self.expected) != bits(self.actual))

    @cached_property
    def moves(self) -> tuple[Array, Array] | None:
        """For the wrong elements: the numbers of those that belong there, and of those that are there."""
        known = self.wrong & (self.got != UNKNOWN) & (self.want >= 0)
        if known.sum() < _ENOUGH_KNOWN * self.wrong.sum():
            return None
        return self.want[known], self.got[known]

    @cached_property
    def want(self) -> Array:
        return self.setting.provenance.of_view(self.view)

    @cached_property
    def got(self) -> Array:
        return self.setting.provenance.of_values(self.actual)
