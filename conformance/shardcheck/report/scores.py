"""Converters against models and forms."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property

from shardcheck.compare.causes import CAUSES
from shardcheck.forms.catalogue import EXTRAS
from shardcheck.layouts.grouping import grouped
from shardcheck.models.catalogue import architectures, models_named
from shardcheck.report.runs import Result, Run, Tally

_FEW_MODELS = 3
_MOST_COLUMNS = 12
_REFERENCE = "reference"


def _tally(results: Iterable[Result]) -> Tally:
    return Tally(result.standing for result in results)


@dataclass(frozen=True)
class Conversions:
    """What one implementation made of the valid cases from one form to another."""

    run: Run
    source: str
    target: str
    results: Sequence[Result]
    # The cases with a changed setting that it got wrong.
    settings: Sequence[Result] = ()

    @cached_property
    def ignored(self) -> Counter[str]:
        """How many of those each architecture has."""
        return Counter(architecture_of(result.model) for result in self.settings)

    @cached_property
    def by_architecture(self) -> dict[str, Tally]:
        groups = grouped(self.results, lambda result: architecture_of(result.model))
        return {architecture_of(group[0].model): _tally(group) for group in groups}

    def others(self, columns: Collection[str], failed: bool) -> list[str]:
        """Of the architectures that have no column, those that failed, or else those that only passed."""
        scores = {name: s for name, s in self.by_architecture.items() if name not in columns}
        names = (name for name, s in scores.items() if (s.failed if failed else s["pass"] and not s.failed))
        return sorted(names, key=lambda name: (not scores[name]["wrong"], not self.ignored[name], name))

    @property
    def has_wrong(self) -> bool:
        return any(result.verdict == "wrong" for result in self.results)

    @property
    def causes(self) -> list[str]:
        """The commonest first."""
        causes = Counter(result.cause for result in self.results if result.cause)
        return [CAUSES.get(cause, cause) for cause, _ in causes.most_common()]

    @property
    def conditions(self) -> list[str]:
        """What every wrong answer has, and some right one lacks."""
        wrong = [result for result in self.results if result.verdict == "wrong"]
        right = [result for result in self.results if result.verdict == "pass"]
        models = sorted({result.model for result in wrong})
        few = 0 < len(models) <= _FEW_MODELS and any(result.model not in models for result in right)
        # Another model's right answer would say nothing about a size.
        controls = [_sizes(result) for result in right if result.model in models]
        return [f"the model {' or '.join(models)}"] * few + [
            f"{size} > 1"
            for size in (_sizes(wrong[0]) if wrong else ())
            if all(_sizes(result).get(size, "1") != "1" for result in wrong)
            and any(sizes.get(size) == "1" for sizes in controls)
        ]


def conversions(runs: Iterable[Run]) -> list[Conversions]:
    """Those with wrong answers come first, and then those with other failures."""
    rows = [
        Conversions(run, *forms_of(group[0]), group, _wrong_settings(run, forms_of(group[0])))
        for run in runs
        for group in grouped((r for r in run.results.values() if r.model and r.grade == "values"), forms_of)
        if any(result.verdict != "unsupported" for result in group)
    ]
    # The reference takes every pair of forms, and its clean rows would bury the other converters'.
    if any(row.run.name != _REFERENCE for row in rows):
        rows = [row for row in rows if row.run.name != _REFERENCE or _tally(row.results).failed]
    return sorted(rows, key=lambda row: (not row.has_wrong, not _tally(row.results).failed))


def _wrong_settings(run: Run, forms: tuple[str, str]) -> list[Result]:
    wrong = (r for r in run.results.values() if r.grade == "settings" and r.verdict == "wrong")
    return [result for result in wrong if forms_of(result) == forms]


def columns(rows: Iterable[Conversions]) -> list[str]:
    """Every architecture if they are few, and otherwise those that are built in."""
    names = {name for row in rows for name in row.by_architecture}
    return sorted(names if len(names) <= _MOST_COLUMNS else names & {each.name for each in architectures()})


@cache
def architecture_of(model: str) -> str:
    """A model stands for itself, unless it is built in or is named for the type of one that is."""
    for each in architectures():
        is_its_type = model.removeprefix("own-") == each.config["model_type"]
        if is_its_type or any(spec.name == model for spec in models_named(each.name)):
            return each.name
    return model


def filters_of(model: str) -> tuple[str, str]:
    """An architecture's name stands for all its variants, so its plain model needs another."""
    is_plain = any(each.name == model and each.variants for each in architectures())
    return architecture_of(model), f"{model} alone" if is_plain else model


def forms_of(result: Result) -> tuple[str, str]:
    """The source and the target, with their extras and without their sizes."""
    return _without_sizes(result.source_form), _without_sizes(result.target_form)


def _without_sizes(form: str) -> str:
    extras = ",".join(f"{key}={value}" for key, value in _settings(form).items() if key in EXTRAS)
    return form.partition(":")[0] + f":{extras}" * bool(extras)


def _sizes(result: Result) -> dict[str, str]:
    sides = {"source": _settings(result.source_form), "target": _settings(result.target_form)}
    return {f"{side} {k}": v for side, settings in sides.items() for k, v in settings.items() if v.isdigit()}


def _settings(form: str) -> dict[str, str]:
    """Not by `Form.parse`, since a later release's report may have forms that this one lacks."""
    return dict(setting.partition("=")[::2] for setting in form.partition(":")[2].split(",") if setting)
