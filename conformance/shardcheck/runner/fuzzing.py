"""Trying generated cases on an implementation, and shrinking the first that fails."""

import copy
import warnings
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import hypothesis
from hypothesis import HealthCheck, Phase, Verbosity
from hypothesis.errors import Unsatisfiable
from hypothesis.strategies import SearchStrategy

from shardcheck.authoring.recipes import make_cases, parse_recipe
from shardcheck.contract.errors import InputError
from shardcheck.corpus.case import Case
from shardcheck.judge.outcome import Outcome
from shardcheck.tensors.digests import digest_json

Generated = tuple[dict[str, Any], list[Case]]
# Asks about the last of the cases. The first is its twin, or itself.
Ask = Callable[[list[Case]], Outcome]

_REPEATS = 4
# Different draws can give one recipe, which is asked and counted once.
_DRAWS_PER_CASE = 5
# Shrinking stops when it has spent this much. A hang or a death costs far more time than an answer.
_SHRINK_BUDGET = 2000
_COSTS = {"timeout": 200, "crash": 10}
_MODEL_COST = 10


@dataclass(frozen=True)
class Finding:
    recipe: dict[str, Any]
    case: Case
    outcome: Outcome
    # From asking the same thing again and again.
    verdicts: tuple[str, ...]

    @property
    def is_flaky(self) -> bool:
        return len(set(self.verdicts)) > 1


@dataclass
class Campaign:
    """`tried` counts verdicts up to the first failure."""

    ask: Ask
    tried: Counter[str] = field(default_factory=Counter)
    finding: Finding | None = None
    _spent: int = 0
    # Hypothesis needs the same result for the same input, whatever the implementation does.
    _fails: dict[str, Finding | None] = field(default_factory=dict)

    def run(self, strategy: SearchStrategy[Generated], count: int, seed: int) -> None:
        @hypothesis.seed(seed)
        @hypothesis.settings(
            max_examples=count * _DRAWS_PER_CASE,
            database=None,
            deadline=None,
            derandomize=False,
            phases=[Phase.generate, Phase.shrink],
            suppress_health_check=list(HealthCheck),
            verbosity=Verbosity.quiet,
            report_multiple_bugs=False,
        )
        @hypothesis.given(strategy)
        def attempt(generated: Generated) -> None:
            key = digest_json(generated[0])
            if key not in self._fails:
                self._fails[key] = self._try(*generated)
            if finding := self._fails[key]:
                raise _Found(finding, generated[1])
            if not self.finding and self.tried.total() == count:
                raise _Enough

        try:
            with suppress(Unsatisfiable, _Enough):
                attempt()
        except _Found as found:
            shrunk, cases = found.args
            shrunk, cases = self._drop_bystanders(shrunk, cases)
            self.finding = shrunk if shrunk.is_flaky else self._repeat(shrunk.recipe, cases, shrunk.outcome)

    def _drop_bystanders(self, finding: Finding, cases: list[Case]) -> tuple[Finding, list[Case]]:
        """Hypothesis seldom manages to remove a tensor together with its rules, which it drew far apart."""
        for name in (
            reversed(finding.recipe["tensors"])
            if finding.recipe.keys().isdisjoint({"profile", "model"})
            else ()
        ):
            recipe = _without(finding.recipe, name)
            with suppress(InputError), warnings.catch_warnings(action="ignore"):
                fewer = make_cases(parse_recipe(recipe))
                if smaller := self._try(recipe, fewer):
                    finding, cases = smaller, fewer
        return finding, cases

    def _try(self, recipe: dict[str, Any], cases: list[Case]) -> Finding | None:
        if self.finding and (self.finding.is_flaky or self._spent > _SHRINK_BUDGET):
            return None
        outcome = self.ask(cases)
        if self.finding:
            self._spent += _COSTS.get(outcome.verdict, _MODEL_COST if "model" in recipe else 1)
            same = outcome.verdict == self.finding.outcome.verdict
            return Finding(recipe, cases[-1], outcome, (outcome.verdict,)) if same else None
        self.tried[outcome.verdict] += 1
        if outcome.failed:
            self.finding = self._repeat(recipe, cases, outcome)
        return self.finding

    def _repeat(self, recipe: dict[str, Any], cases: list[Case], outcome: Outcome) -> Finding:
        again = [self.ask(cases).verdict for _ in range(1 if outcome.verdict == "timeout" else _REPEATS)]
        return Finding(recipe, cases[-1], outcome, (outcome.verdict, *again))


def _without(recipe: dict[str, Any], name: str) -> dict[str, Any]:
    smaller = copy.deepcopy(recipe)
    del smaller["tensors"][name]
    for layout in (smaller.get("source", {}), smaller.get("target", {})):
        for key in layout.keys() & {"shard", "box"}:
            layout[key] = [
                entry for entry in layout[key] if name not in (entry.get("match"), entry.get("tensor"))
            ]
    return smaller


class _Found(Exception):
    pass


class _Enough(BaseException):
    """Not an Exception, which Hypothesis would take for a failure."""
