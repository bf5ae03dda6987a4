"""`--impl-fuzz`, as one pytest item."""

import json
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import pytest
import tomli_w
from hypothesis.strategies import SearchStrategy

from shardcheck.authoring.freezing import freeze
from shardcheck.authoring.recipes import make_cases, parse_recipe
from shardcheck.contract.errors import InputError
from shardcheck.contract.progress import counting
from shardcheck.corpus.case import Case
from shardcheck.forms.conversion import OPERATION
from shardcheck.judge.outcome import Outcome
from shardcheck.runner.forms import declared_forms
from shardcheck.runner.fuzzing import Campaign, Finding, Generated
from shardcheck.runner.running import Runner
from shardcheck.strategies.generating import FUZZED_OPERATIONS, recipes_with_cases
from shardcheck.strategies.models import model_recipes
from shardcheck.suite.items import FUZZ_RESULT, Failure, SuiteItem, describe_failure, stopping_on_our_errors
from shardcheck.suite.models import specs_of
from shardcheck.tensors.digests import digest_json


class FuzzItem(SuiteItem):
    def __init__(self, profile: str | None, **arguments: Any) -> None:
        super().__init__(name="fuzz", **arguments)
        self.profile = profile

    def runtest(self) -> None:
        options, greeting = self.context.options, self.context.runner.client.greeting
        strategy = self._strategy(options.grade or ("values" if greeting.grades == ("values",) else None))

        def ask(cases: list[Case]) -> Outcome:
            reach(campaign.tried.total())
            return self._runner(cases).run(cases[-1])

        campaign, capture = Campaign(ask), self.config.pluginmanager.getplugin("capturemanager")
        with (
            stopping_on_our_errors(),
            capture.global_and_fixture_disabled() if capture else nullcontext(),
            counting("Generated cases", options.fuzz) as reach,
        ):
            campaign.run(strategy, options.fuzz, options.seed)
        summary: dict[str, Any] = {"seed": options.seed, "verdicts": dict(campaign.tried)}
        if finding := campaign.finding:
            summary["failure"] = {
                "verdict": finding.outcome.verdict,
                "flaky": finding.is_flaky,
                "recipe": finding.recipe,
            }
        self.user_properties.append((FUZZ_RESULT, json.dumps(summary)))
        if finding:
            raise Failure(self._describe(finding, campaign.tried.total()))
        if not campaign.tried["pass"]:
            pytest.skip("it supports none of the generated cases")

    def _strategy(self, grade: str | None) -> SearchStrategy[Generated]:
        options, greeting = self.context.options, self.context.runner.client.greeting
        operations = [operation for operation in FUZZED_OPERATIONS if operation in greeting.operations]
        # One that offers both kinds gets models when an option asks for them.
        if OPERATION in greeting.operations and (
            not operations or options.reads or options.writes or options.model
        ):
            forms = declared_forms(greeting.reads), declared_forms(greeting.writes)
            return model_recipes(*forms, specs_of(greeting), grade, greeting.features)
        if not operations:
            raise Failure(f"--impl-fuzz generates cases only for {', '.join(FUZZED_OPERATIONS)}, {OPERATION}")
        try:
            return recipes_with_cases(operations, grade, greeting.features, self.profile)
        except ValueError as error:
            raise Failure(f"--impl-fuzz: {error}") from error

    def _runner(self, cases: list[Case]) -> Runner:
        # Generated cases share their ids, so each needs a runner that remembers no other.
        runner = Runner(self.context.runner.client, {cases[0].id: cases[0]}, self.context.options.exact_codes)
        runner.mapping, runner.scratch = self.context.runner.mapping, self.context.runner.scratch
        return runner

    def _describe(self, finding: Finding, tried: int) -> str:
        options = self.context.options
        who = self.context.runner.client.greeting.name
        purpose = f"Found by fuzzing, where {who} got the verdict {finding.outcome.verdict}."
        name = digest_json(finding.recipe).removeprefix("sha256:")[:8]
        recipe = parse_recipe({**finding.recipe, "family": "fuzz", "name": name, "purpose": purpose})
        cases = make_cases(recipe)
        case = cases[-1]
        lines = [describe_failure(case, finding.outcome)]
        if finding.is_flaky:
            lines.insert(0, f"flaky: the same generated case got the verdicts {', '.join(finding.verdicts)}")
        lines += [
            f"found: after {tried} generated cases. Its recipe:",
            "",
            tomli_w.dumps(finding.recipe, multiline_strings=True),
        ]
        narrowing = [
            f"--impl-{key}={value}" for key in ("grade", "profile") if (value := getattr(options, key))
        ]
        again = [f"--impl-fuzz={options.fuzz}", f"--impl-seed={options.seed}", *narrowing, "-k", "fuzz"]
        lines.append(f"rerun: {options.command(*again)}")
        if options.keep:
            # Once more, for the files that it writes.
            runner = self._runner(cases)
            runner.answers = {}
            with stopping_on_our_errors():
                runner.run(case)
            lines.append(self.keep(case, finding.outcome, runner))
        if finding.is_flaky:
            return "\n".join(lines)
        if not options.save:
            return "\n".join([*lines, "add --impl-save=DIR to save it as a golden case"])
        try:
            if not Path(options.save, case.id).exists():
                freeze([recipe], Path(options.save))
        except (InputError, OSError) as error:
            return "\n".join([*lines, f"not saved: {error}"])
        return "\n".join(
            [*lines, f"saved: {options.command(f'--impl-cases={options.save}', f'--impl-select={case.id}')}"]
        )
