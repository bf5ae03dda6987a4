"""Putting one case to an implementation."""

import errno
import os
import re
import shutil
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from shardcheck.authoring.restating import Declaration
from shardcheck.contract.errors import Unsupported
from shardcheck.contract.protocol import Reply
from shardcheck.corpus.case import Case
from shardcheck.corpus.staging import Stage, staged
from shardcheck.judge.grading import judge
from shardcheck.judge.outcome import Outcome
from shardcheck.runner import answer_files
from shardcheck.runner.clients import Client, Remote
from shardcheck.runner.commands.client import Command
from shardcheck.runner.cuts import Cuts
from shardcheck.runner.forms import misfit, undeclared_features

# With inputs of fewer bytes, a case that is over may stay on disk until there is time to remove it.
_SMALL = 4 * 2**20


class _Ready(NamedTuple):
    """A case that only remains to be asked."""

    case: Case
    stage: Stage
    cleanup: ExitStack


class Runner:
    def __init__(
        self,
        client: Client,
        twins: Mapping[str, Case],
        exact_codes: bool = False,
        unsupported: str | None = None,
    ) -> None:
        """A failure whose output matches `unsupported` only declines the case."""
        self.client = client
        self._twins = twins
        self._exact_codes = exact_codes
        self._unsupported = unsupported
        self._twin_outcomes: dict[str, Outcome] = {}
        # Set to a dict, it gets the files that were written in each case that fails.
        self.answers: dict[str, dict[str, bytes]] | None = None
        # The folder of mappings that answers for the target `any` are held to.
        self.mapping: Path | None = None
        # Where cases are staged, if not in the system's temporary folder.
        self.scratch: Path | None = None
        # Set to the case that will be run next, which is then made while the implementation is busy.
        self.upcoming: Case | None = None
        self._ahead: tuple[Case, _Ready] | None = None
        self._cuts = Cuts(self._answer)

    def close(self) -> None:
        """Removes what was staged for an upcoming case that never came."""
        self.upcoming = None
        if self._ahead:
            self._ahead[1].cleanup.close()
        self._ahead = None

    def run(self, case: Case) -> Outcome:
        """A twin is asked once, whether for itself or for another case, so the two verdicts always agree."""
        if case.id in self._twins:
            if case.id not in self._twin_outcomes:
                self._twin_outcomes[case.id] = self._ask(case)
            return self._twin_outcomes[case.id]
        outcome = self._ask(case)
        if case.twin and outcome.verdict in ("pass", "refused"):
            twin = self.run(self._twins[case.twin])
            if twin.verdict != "pass":
                return Outcome(
                    "unproven", f"refused, but did not pass the valid twin\n{case.twin}: {twin.verdict}"
                )
        return outcome

    def restate(self, case: Case) -> Case:
        """The case as this implementation is asked it. Raises `Unsupported`."""
        if case.needs_engine:
            raise Unsupported("needs --impl-engine")
        greeting = self.client.greeting
        declaration = Declaration(greeting.statements, greeting.output_dtype, greeting.drops)
        return declaration.restate(case, self._twins[case.twin] if case.twin else None)

    def _ask(self, case: Case) -> Outcome:
        outcome = self._answer(case)
        if outcome.verdict == "unproven" and outcome.actual:
            outcome = self._cuts.compared(case, outcome, self.client.greeting)
        return outcome if outcome.failed else replace(outcome, actual={})

    def _answer(self, case: Case) -> Outcome:
        if self._ahead and self._ahead[0] is case:
            (_, ready), self._ahead = self._ahead, None
            return self._put_ready(ready)
        try:
            case = self._as_asked(case)
        except Unsupported as unsupported:
            return Outcome("unsupported", str(unsupported))
        if isinstance(self.client, Command):
            return self.client.confirmed(lambda: self._put(case))
        return self._put(case)

    def _as_asked(self, case: Case) -> Case:
        """Raises `Unsupported`."""
        greeting = self.client.greeting
        if case.operation not in greeting.operations:
            raise Unsupported(f"does not offer {case.operation}")
        if missing := undeclared_features(case, greeting):
            raise Unsupported(f"does not declare {', '.join(missing)}")
        if greeting.grades is not None and case.grade not in greeting.grades:
            raise Unsupported(f"does not declare the grade {case.grade}")
        if case.operation == "convert_model" and greeting.statements is not None:
            raise Unsupported("declares statements, which are not for whole models")
        if case.operation == "convert_model" and (reason := misfit(case, greeting)):
            raise Unsupported(reason)
        return replace(self.restate(case), mapping=self.mapping)

    def _staged(self, case: Case) -> _Ready:
        cleanup = ExitStack()
        return _Ready(case, cleanup.enter_context(staged(case, self.scratch)), cleanup)

    def _work_ahead(self) -> None:
        case, self.upcoming = self.upcoming, None
        # An engine's case may never be asked, and can take seconds to make.
        if case and case.id not in self._twin_outcomes and not case.needs_engine:
            self.close()
            # Whatever goes wrong will do so again in the case's own turn.
            with suppress(Exception):
                self._ahead = case, self._staged(self._as_asked(case))

    def _put(self, case: Case) -> Outcome:
        return self._put_ready(self._staged(case))

    def _put_ready(self, ready: _Ready) -> Outcome:
        case, stage, cleanup = ready
        with cleanup:
            if isinstance(self.client, Remote) and self.client.is_patient:
                self.client.chores.callback(self._work_ahead)
            reply = self._declined(self.client.ask(case.operation, stage.input, stage.output), self.client)
            if isinstance(self.client, Command) and reply.status == "refused" and not case.codes:
                reply = replace(reply, status="error")
            # Read before an engine, which may be the same program, writes more.
            stderr, outcome = self.client.stderr(), self._judge(case, reply, stage)
            outcome = replace(outcome, stderr=outcome.stderr or stderr)
            if outcome.failed:
                _check_room(stage.output.parent, outcome)
                if self.answers is not None:
                    self.answers[case.id] = answer_files.written(stage.output, reply)
            if isinstance(self.client, Remote):
                is_small = sum(map(len, case.inputs.values())) < _SMALL
                (self.client.put_off.append if is_small else self.client.chores.push)(cleanup.pop_all())
        return outcome

    def _judge(self, case: Case, reply: Reply, stage: Stage) -> Outcome:
        return judge(case, reply, stage, self._exact_codes)

    def _declined(self, reply: Reply, client: Client) -> Reply:
        if not self._unsupported or reply.status not in ("error", "refused") or reply.timed_out:
            return reply
        output = f"{reply.message or ''}\n{client.stderr()}"
        starts = (found.start() for found in re.finditer(self._unsupported, output, re.MULTILINE))
        lines = [output.split("\n")[output.count("\n", 0, start)] for start in starts]
        # A traceback quotes the code that raises too, indented.
        return (
            Reply("unsupported", min(lines, key=lambda line: line.startswith(" ")).strip())
            if lines
            else reply
        )


def _check_room(folder: Path, outcome: Outcome) -> None:
    """An implementation is not to blame for a scratch disk that is full."""
    full = os.strerror(errno.ENOSPC)
    if full in outcome.message + outcome.stderr and shutil.disk_usage(folder.parent).free < 2**20:
        raise OSError(errno.ENOSPC, full, str(folder.parent))
