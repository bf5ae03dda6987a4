"""Putting a case to a converter, and then the converter's answer to an engine."""

import json
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from shardcheck.authoring.models.probed import measured, probed_whole
from shardcheck.contract.errors import InputError
from shardcheck.contract.operations import LOGITS_OPERATION, REQUEST_FILE, SETTINGS
from shardcheck.contract.protocol import Greeting, Reply
from shardcheck.corpus.case import Case
from shardcheck.corpus.features.opt_in import STANDARD
from shardcheck.corpus.staging import Stage
from shardcheck.forms.conversion import OPERATION
from shardcheck.judge.answers.files import read_result
from shardcheck.judge.models.answers import answer_path
from shardcheck.judge.models.logits import checked_logits, explained, judge_logits
from shardcheck.judge.outcome import NoAnswer, Outcome, WrongAnswer
from shardcheck.logits.probe import LOGITS, TOKEN_IDS
from shardcheck.runner import loading
from shardcheck.runner.clients import Client, Limits, connect
from shardcheck.runner.running import Runner
from shardcheck.tensors.dtypes import Array


def has_engine(greeting: Greeting) -> bool:
    """One that says that it writes a known form is judged by that form."""
    is_offered = bool(greeting.engine) or LOGITS_OPERATION in greeting.operations
    return is_offered and OPERATION in greeting.operations and greeting.writes in (None, "any", ("any",))


def with_engine(greeting: Greeting, spec: str | None) -> Greeting:
    """What it then declares, if `spec` or the greeting itself gives it an engine."""
    if not (spec or has_engine(greeting)):
        return greeting
    features = (*(greeting.features or [STANDARD]), LOGITS_OPERATION)
    return replace(greeting, engine=spec or greeting.engine, writes=("any",), features=features)


def connect_engine(
    spec: str, limits: Limits, in_process: bool = False, python_path: Sequence[Path] = ()
) -> Client:
    """Starts the engine that `--impl-engine` names, and waits for it. Raises `InputError`."""
    client = connect(
        spec if spec.startswith("cmd:") else loading.ENGINE + spec, limits, in_process, python_path
    )
    try:
        if LOGITS_OPERATION not in client.greeting.operations:
            raise InputError(f"--impl-engine={spec}: does not offer {LOGITS_OPERATION}")
    except BaseException:
        client.close()
        raise
    return client


class EngineRunner(Runner):
    def __init__(
        self,
        client: Client,
        engine: Client,
        twins: Mapping[str, Case],
        exact_codes: bool = False,
        unsupported: str | None = None,
    ) -> None:
        """`engine` may be the client itself."""
        super().__init__(client, twins, exact_codes, unsupported)
        self.engine = engine

    def run(self, case: Case) -> Outcome:
        if case.grade != SETTINGS or not case.twin:
            return super().run(case)
        twin = self.run(self._twins[case.twin])
        if twin.verdict == "unsupported":
            return twin
        if twin.verdict != "pass":
            return Outcome("unproven", f"did not pass the model with no setting changed\n{case.twin}")
        outcome = self._ask(case)
        # Only a silent mistake fails, and a port has no other way to refuse than to stop.
        if outcome.verdict in ("crash", "refused"):
            said = outcome.message.partition("\n")[0].removeprefix("refused valid input: ")
            return Outcome("pass", f"refused this setting: {said}", judged=["a refused setting"])
        return outcome

    def restate(self, case: Case) -> Case:
        return probed_whole(case) if case.needs_engine else super().restate(case)

    def _ask(self, case: Case) -> Outcome:
        outcome = super()._ask(case)
        if not (case.needs_engine and outcome.failed and LOGITS in outcome.actual):
            return outcome
        frozen, twin = measured(case), self._twins[case.twin] if case.twin else None

        def ask(values: Mapping[str, Array]) -> Array | None:
            return self._put(probed_whole(frozen, values)).actual.get(LOGITS)

        # What is kept is its answer to the case itself.
        kept, self.answers = self.answers, None
        try:
            return explained(outcome, probed_whole(frozen), case.request["base_config"], twin, ask)
        finally:
            self.answers = kept

    def _judge(self, case: Case, reply: Reply, stage: Stage) -> Outcome:
        facts = reply.facts or {}
        if not case.needs_engine or reply.status != "ok" or facts.get("changed") or stage.changed_input():
            return super()._judge(case, reply, stage)
        rows = []
        try:
            checkpoint = answer_path(stage.output, facts)
            for ids, expected in zip(case.tensors[TOKEN_IDS], case.tensors[LOGITS], strict=True):
                if isinstance(given := self._logits(checkpoint, ids), Outcome):
                    return replace(given, message=given.message.replace(str(stage.output.parent), "..."))
                rows.append(checked_logits(given, expected))
        except NoAnswer as error:
            return Outcome("crash", str(error))
        except WrongAnswer as error:
            return Outcome("wrong", str(error))
        outcome = judge_logits(case, np.stack(rows))
        if outcome.verdict == "pass" and case.mapping and case.grade != SETTINGS:
            held = super()._judge(case, reply, stage)
            return held if held.failed else outcome
        return outcome

    def _logits(self, checkpoint: Path, ids: Array) -> Array | Outcome:
        with tempfile.TemporaryDirectory(prefix="shardcheck-", dir=self.scratch) as name:
            root, output = Path(name, "input"), Path(name, "output")
            root.mkdir()
            output.mkdir()
            request = {"version": 1, "operation": LOGITS_OPERATION, "checkpoint": str(checkpoint)}
            (root / REQUEST_FILE).write_text(json.dumps(request | {TOKEN_IDS: ids.tolist()}))
            reply = self._declined(self.engine.ask(LOGITS_OPERATION, root, output), self.engine)
            said = reply.message or "gave no reason"
            if reply.status == "ok":
                return _read_logits(output)
        if reply.status == "unsupported":
            return Outcome("unsupported", said)
        verdict = "refused" if reply.status == "refused" else "timeout" if reply.timed_out else "crash"
        return Outcome(verdict, f"the engine: {said}", stderr=self.engine.stderr())


def _read_logits(output: Path) -> Array:
    try:
        return read_result(output)[LOGITS]
    except NoAnswer as error:
        raise NoAnswer(f"the engine {error}") from error
    except KeyError as error:
        raise NoAnswer(f"the engine said ok, but gave no tensor named {LOGITS!r}") from error
