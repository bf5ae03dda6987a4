"""The hooks of a conformance run."""

import gc
import json
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import Any

import pytest

from shardcheck.contract.operations import ALL_GRADES, OPERATIONS
from shardcheck.contract.text import inert, suggestion
from shardcheck.corpus.case import format_json
from shardcheck.corpus.discovery import load_corpus
from shardcheck.corpus.features import vocabulary
from shardcheck.corpus.features.opt_in import STANDARD
from shardcheck.judge.outcome import FAILURES
from shardcheck.runner import known_failures
from shardcheck.runner.clients import Client
from shardcheck.runner.commands.client import Command
from shardcheck.runner.engines import EngineRunner, connect_engine, has_engine
from shardcheck.runner.running import Runner
from shardcheck.suite import hosting, models, selection
from shardcheck.suite.items import (
    COMPLAINT,
    FUZZ_RESULT,
    RESULT,
    CaseItem,
    Context,
    SuiteCollector,
    headline,
    markers,
)
from shardcheck.suite.mappings import Learning
from shardcheck.suite.options import Options
from shardcheck.suite.output import write_whole
from shardcheck.suite.summary import summary_lines


class Suite:
    def __init__(self, config: pytest.Config, options: Options, client: Client, scratch: Path) -> None:
        self.config, self.options = config, options
        self.whole_corpus = load_corpus(options.cases or ())
        self.greeting = client.greeting = models.declared(client, options)
        self.corpus = models.narrowed(self.whole_corpus, self.greeting, options)
        self.profile = selection.chosen_profile(options, self.greeting, self.corpus)
        self.cases = selection.select(options, self.corpus, self.profile)
        self.runner = self._runner(client)
        self.runner.scratch = scratch
        config.add_cleanup(self.runner.close)
        self.runner.answers = {} if options.keep else None
        self.runner.mapping = Path(options.mapping).absolute() if options.mapping else None
        self.learning = Learning(options)
        selection.check_declaration(self.runner, self.cases)
        self.context = Context(
            options, self.runner, selection.expected_failures(options, self.greeting, self.whole_corpus)
        )
        self.results: dict[str, dict[str, Any]] = {}
        self.fuzzed: dict[str, Any] = {}
        self.complaint: str | None = None
        meanings = {name: "shardcheck cases" for case in self.cases for name in markers(case)}
        for name, meaning in (
            meanings | dict.fromkeys(ALL_GRADES + OPERATIONS, "shardcheck cases") | vocabulary()
        ).items():
            config.addinivalue_line("markers", f"{name}: {meaning}")
        config.pluginmanager.register(hosting)

    def pytest_report_header(self) -> list[str]:
        profile = f", profile {self.profile}" if self.profile else ""
        return [
            inert(
                f"shardcheck: {self._title()}{profile}; {len(self.cases)} of {len(self.corpus.cases)} cases"
            )
        ]

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(
        self, collector: pytest.Collector
    ) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        report = yield
        if isinstance(collector, pytest.Session):
            report.result.append(SuiteCollector.from_parent(collector, make_items=self._items))
        return report

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_protocol(self, nextitem: pytest.Item | None) -> None:
        self.runner.upcoming = nextitem.case if isinstance(nextitem, CaseItem) else None

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        for name, value in report.user_properties:
            if name == RESULT and report.when == "call":
                result = json.loads(str(value))
                self.results[result["case"]] = result
            elif name == FUZZ_RESULT:
                self.fuzzed = json.loads(str(value))
            elif name == COMPLAINT:
                self.complaint = str(value)

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        finished = session.exitstatus in (
            pytest.ExitCode.OK,
            pytest.ExitCode.TESTS_FAILED,
            pytest.ExitCode.NO_TESTS_COLLECTED,
        )
        if hasattr(self.config, "workerinput") or self.config.option.collectonly:
            return
        passes = sum(result["verdict"] == "pass" for result in self.results.values())
        passes += self.fuzzed.get("verdicts", {}).get("pass", 0)
        ran = self.results or self.fuzzed
        if finished and self.results and not self.complaint:
            self.learning.learn(self.runner, self.cases, self.results)
            passes += len(self.learning.files())
        least = (
            int(not self._lone_known_failure()) if self.options.min_pass is None else self.options.min_pass
        )
        if self.complaint:
            session.exitstatus = pytest.ExitCode.USAGE_ERROR
        elif finished and not ran and not session.testsfailed:
            self.complaint = "no case ran: -k, -m or another option deselected them all"
            if self.config.option.keyword == "fuzz" and not self.options.fuzz:
                self.complaint = "no case ran: -k fuzz needs --impl-fuzz=N"
            session.exitstatus = pytest.ExitCode.USAGE_ERROR
        elif finished and (unlearnt := self.learning.complaint()):
            self.complaint, session.exitstatus = unlearnt, pytest.ExitCode.TESTS_FAILED
        elif session.exitstatus == pytest.ExitCode.OK and passes < least:
            self.complaint = f"{passes} cases passed, fewer than --impl-min-pass={least}"
            session.exitstatus = pytest.ExitCode.TESTS_FAILED
        if ran and (finished or session.shouldfail or session.shouldstop):
            for name, data in self._files():
                try:
                    write_whole(self.config.invocation_params.dir / name, data)
                except OSError as error:
                    self.complaint = f"{name}: cannot be written: {error.strerror}"
                    session.exitstatus = pytest.ExitCode.USAGE_ERROR

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        if known := self._lone_known_failure():
            terminalreporter.section(inert(f"{known['case']}: a known failure"))
            terminalreporter.line(inert(headline(known["verdict"], known["message"]), keep="\n"))
            terminalreporter.line(
                f"\nmade to catch: {inert(known['purpose'])}\nknown: {inert(known['known_failure'])}"
            )
        if self.results:
            terminalreporter.section(inert(f"shardcheck: {self._title()}"))
            terminalreporter.line("\n".join(summary_lines(list(self.results.values()))))
        if lines := [*self.learning.lines()]:
            terminalreporter.line("\n" + "\n".join(map(inert, lines)))
        if self.fuzzed:
            counts = ", ".join(f"{count} {verdict}" for verdict, count in self.fuzzed["verdicts"].items())
            terminalreporter.line(f"\ngenerated cases, seed {self.fuzzed['seed']}: {counts or 'none fit'}")
        for feature in sorted(set(self.greeting.features or ()) - {STANDARD, *vocabulary()}):
            hint = suggestion(feature, vocabulary())
            terminalreporter.line(
                inert(f"warning: it declares the unknown feature {feature!r}{hint}"), yellow=True
            )
        for name, meant in self.greeting.near_misses or ():
            terminalreporter.line(
                inert(f"warning: {name!r} is ignored; did you mean {meant!r}?"), yellow=True
            )
        for note in self.runner.client.notes if isinstance(self.runner.client, Command) else ():
            terminalreporter.line(inert(f"warning: {note}"), yellow=True)
        if self.results and self.options.write_known_failures and not self.complaint:
            terminalreporter.line(
                "\n" + inert(f"the failures are listed in {self.options.write_known_failures}")
            )
        if self.complaint:
            terminalreporter.line(inert(f"ERROR: {self.complaint}"), red=True, bold=True)

    @pytest.hookimpl(tryfirst=True)
    def pytest_unconfigure(self) -> None:
        # pytest ends with several full collections, for the sake of the host's tests.
        if not self.config.args:
            gc.freeze()

    def _runner(self, client: Client) -> Runner:
        options, engine = self.options, client
        rules = self.corpus.twins, options.exact_codes, options.unsupported
        if not has_engine(self.greeting):
            return Runner(client, *rules)
        if self.greeting.engine:
            is_debugged, path = self.config.getoption("usepdb", False), self.config.getini("pythonpath")
            engine = connect_engine(self.greeting.engine, options.limits, is_debugged, path)
            self.config.add_cleanup(engine.close)
        return EngineRunner(client, engine, *rules)

    def _items(self, parent: pytest.Collector) -> Iterator[pytest.Item]:
        for case in self.cases:
            yield CaseItem.from_parent(parent, case=case, context=self.context)
        if self.options.fuzz:
            from shardcheck.suite.fuzz_item import FuzzItem

            yield FuzzItem.from_parent(parent, profile=self.profile, context=self.context)

    def _title(self) -> str:
        return f"{self.greeting.name} {self.greeting.version}".strip()

    def _lone_known_failure(self) -> dict[str, Any] | None:
        """A run of one case, as a rerun command makes, is for reading about that case."""
        first, *others = self.results.values() or [{}]
        return first if "known_failure" in first and first["verdict"] in FAILURES and not others else None

    def _files(self) -> Iterator[tuple[str, bytes]]:
        results = [self.results[case_id] for case_id in sorted(self.results)]
        if self.options.report:
            report = {
                "version": 1,
                "implementation": {
                    "name": self.greeting.name,
                    "version": self.greeting.version,
                    "spec": self.options.impl.encode(errors="backslashreplace").decode(),
                    "declared": {
                        "statements": self.greeting.statements,
                        "output_dtype": self.greeting.output_dtype,
                    },
                },
                "corpus_digest": self.whole_corpus.digest,
                "results": results,
                **({"fuzz": self.fuzzed} if self.fuzzed else {}),
            }
            yield self.options.report, format_json(report)
        yield from self.learning.files()
        if name := self.options.write_known_failures:
            path = self.config.invocation_params.dir / name
            yield name, known_failures.updated(path, self.greeting.version, results).encode()
