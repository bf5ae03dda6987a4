"""Interrupted saves for the sizes, models and targets that no frozen one has."""

from collections.abc import Iterable, Iterator, Sequence

from shardcheck.authoring.models.making import made_whole
from shardcheck.authoring.sweeps.choosing import made_cases
from shardcheck.contract.errors import InputError
from shardcheck.corpus.case import Case
from shardcheck.forms.conversion import forms_of, spec_of
from shardcheck.layouts.grouping import grouped


def interrupted_cases(cases: Iterable[Case], frozen: Sequence[Case]) -> Iterator[Case]:
    """For each pair of forms in `cases` that has none. The `frozen` ones show where such a save may stop."""
    for alike in grouped(cases, lambda case: tuple(form.name for form in forms_of(case.request))):
        valid = [case for case in alike if not case.codes]
        if valid and not any("interrupted" in case.features for case in alike):
            yield from _like(min(valid, key=_rarity), frozen)


def _rarity(case: Case) -> tuple[bool, int]:
    """A folder with one file of weights has no index to lose."""
    source = forms_of(case.request)[0]
    return source.settings.get("files") == 1, len(source.given)


def _like(case: Case, frozen: Sequence[Case]) -> list[Case]:
    (source, target), spec = forms_of(case.request), spec_of(case.request)
    stops = {
        each.id.removeprefix(f"{each.twin}-"): {**each.deferred["defect"], "purpose": each.purpose}
        for each in frozen
        if each.twin and "interrupted" in each.features and forms_of(each.request)[0].name == source.name
    }
    if not stops:
        return []
    entry = {"name": f"{spec.name}-interrupted", **spec.recipe_keys(), "interrupted": True}
    entry |= {"source": str(source), "target": str(target)}
    entry["defect"] = [{**defect, "name": name} for name, defect in stops.items()]
    twin, *broken = made_cases(source, target, [entry])
    broken = [*filter(_has_that_file, broken)]
    return [twin, *broken] if broken else []


def _has_that_file(case: Case) -> bool:
    try:
        made_whole(case)
    except InputError:
        return False
    return True
