"""The defects of model cases. Each leaves something out, and counts only if the answer needs that."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase

import numpy as np

from shardcheck.authoring.defect_kinds import Kinds
from shardcheck.contract.errors import InputError
from shardcheck.forms.conversion import Conversion
from shardcheck.forms.description import Holding
from shardcheck.forms.optimizer import STEP
from shardcheck.tensors.dtypes import Array
from shardcheck.tensors.evaluation import numbered
from shardcheck.tensors.views import View, Whole, cut, names_in

defect = Kinds()


@dataclass
class Remains:
    """What is left of a source."""

    holding: Holding
    lost_ranks: frozenset[int] = frozenset()
    # The ranks whose optimizer state is from an earlier step.
    stale_ranks: frozenset[int] = frozenset()
    # A glob of the file at which the save stopped, and whether half of that was written.
    last_file: str | None = None
    is_begun: bool = False
    codes: set[str] = field(default_factory=set)

    def written(self, files: Mapping[str, bytes]) -> Mapping[str, bytes]:
        """Those of the source's files that the save got to."""
        if self.last_file is None:
            return files
        if (last := max((name for name in files if fnmatchcase(name, self.last_file)), default=None)) is None:
            raise InputError(f"defect unfinished_file: the source has no file {self.last_file!r}")
        if self.is_begun:
            return {**files, last: files[last][: len(files[last]) // 2]}
        return {name: data for name, data in files.items() if name != last}


@defect("structure")
def missing_tensors(remains: Remains, match: str) -> None:
    """Leaves out each tensor that is made only of the model's tensors whose names match."""

    def kept(held: Mapping[str, View]) -> dict[str, View]:
        return {
            k: v for k, v in held.items() if not all(fnmatchcase(n, match) for n in [*names_in(v)] or [""])
        }

    holding = remains.holding
    remains.holding = replace(
        holding, ranks=[*map(kept, holding.ranks)], whole=holding.whole and kept(holding.whole)
    )
    if holding.whole and remains.holding.whole == holding.whole:
        raise InputError(f"match: no stored tensor is made only of tensors named {match!r}")
    remains.codes = {"missing_tensor"}


@defect("structure")
def short_tensors(remains: Remains, match: str) -> None:
    """Takes the last row from each of the model's tensors whose name matches, as from a grid of scales."""

    def shortened(held: Mapping[str, View]) -> dict[str, View]:
        fits = (k for k, v in held.items() if isinstance(v, Whole) and fnmatchcase(v.name, match))
        return {**held, **{name: cut(held[name], 0, 0, -1) for name in fits if held[name].shape[0] > 1}}

    holding = remains.holding
    whole = holding.whole and shortened(holding.whole)
    remains.holding = replace(holding, ranks=[*map(shortened, holding.ranks)], whole=whole)
    remains.codes = {"shape_mismatch"}


@defect("integrity")
def missing_ranks(remains: Remains, ranks: list[int]) -> None:
    """Leaves out the files of these ranks."""
    count = len(remains.holding.ranks)
    if not {*ranks} < {*range(count)}:
        raise InputError(f"ranks: give some of the {count} ranks, and not all")
    remains.lost_ranks = frozenset(ranks)
    remains.codes = {"missing_file", "missing_tensor", "coverage_gap"}


@defect("integrity")
def unfinished_file(remains: Remains, match: str, begun: bool = False) -> None:
    """Leaves out the last file whose path matches, or its second half if it was begun."""
    remains.last_file, remains.is_begun = match, begun
    remains.codes = {"missing_file", "corrupt_file"}


@defect("integrity")
def stale_ranks(remains: Remains, ranks: list[int]) -> None:
    """Gives these ranks the moments and the step of an earlier save."""
    holding = remains.holding
    # Where boxes are saved, a step is saved only once, so that nothing could tell.
    if holding.boxes or not {*ranks} < {n for n, held in enumerate(holding.ranks) if STEP.name in held}:
        raise InputError("ranks: give some of those that each save an optimizer's step, and not all")
    remains.stale_ranks = frozenset(ranks)
    remains.codes = {"replica_mismatch"}


def is_needed(remains: Remains, conversion: Conversion, arrays: Mapping[str, Array]) -> bool:
    """Whether no rank is left with some element that the answer cannot do without."""
    if remains.last_file:
        return True
    if remains.stale_ranks:
        return "optimizer" in conversion.target.form.extras
    numbers, starts = numbered(arrays)

    def marked(ranks: list[Mapping[str, View]]) -> Array:
        # The spare last place takes the marks of padding.
        marks = np.zeros(starts[-1] + 1, bool)
        for held in ranks:
            for view in held.values():
                marks[numbers(view)] = True
        return marks[:-1]

    left = [held for rank, held in enumerate(remains.holding.ranks) if rank not in remains.lost_ranks]
    lost = np.flatnonzero(marked([*conversion.source.holding.ranks]) & ~marked(left))
    names = {[*arrays][index] for index in np.unique(np.searchsorted(starts, lost, "right") - 1)}
    return bool(names & _needed_names(conversion))


def _needed_names(conversion: Conversion) -> set[str]:
    source, target = conversion.source, conversion.target
    names = {name for held in target.holding.ranks for view in held.values() for name in names_in(view)}
    names -= {name for name, tensor in target.model.tensors.items() if tensor.optional}
    names |= {*(source.model.adapter.names if source.model.adapter else ())}
    # A weight that the target has plain is made from all that the source stores it as, but for its optimizer.
    settled = names & source.model.stored_as.keys() - target.model.stored_as.keys()
    return names | {c.name(name) for name in settled for c in source.model.stored_as[name] if c.shapes_value}
