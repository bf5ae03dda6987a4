"""Asking a command, and telling its faults from those of the way in which it was run."""

import json
import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from shardcheck.contract.protocol import Greeting, Reply
from shardcheck.runner.commands import template
from shardcheck.runner.process import Broken, Limits, Worker, describe_exit

if TYPE_CHECKING:
    from shardcheck.judge.outcome import Outcome

_SERVER = str(Path(__file__).with_name("forkserver.py"))

# No check sees a command that assigns to a library's attribute for some models, and then imports more of it.
_IMPORTED_AHEAD = "patches to torch or transformers, if the command makes any (then add --impl-no-preload)"


class Command:
    """Any exit but 0 is a refusal here. The runner knows whether the case allows one."""

    def __init__(
        self, words: Sequence[str], limits: Limits, python_path: Sequence[Path] = (), preload: bool = True
    ) -> None:
        self.words, self._limits = words, limits
        self.greeting = Greeting(_name(words), ("convert_model",))
        # For the end of the run.
        self.notes: list[str] = []
        self._python = template.as_python(words) if preload else None
        self._forks = Worker([*self._python.interpreter, _SERVER], python_path) if self._python else None
        self._plain = self._last = Worker([sys.executable, "-P", "-S", _SERVER], python_path)
        self._import_seconds = 0.0
        # The last fork's way through its imports, if libraries were imported ahead of it.
        self._route: str | None = None
        self._confirmed: set[tuple[str, str | None]] = set()
        # Puts a case that passed with nothing imported ahead.
        self._witness: Callable[[], Outcome] | None = None
        self._output = ""

    def ask(self, operation: str, root: Path, output: Path) -> Reply:
        from shardcheck.contract.operations import RawRequest
        from shardcheck.forms.conversion import MODEL_FOLDER, source_folder

        request = RawRequest.read(root).document
        paths = {
            "input": source_folder(root),
            "model": root / MODEL_FOLDER,
            "output": output / "converted",
        }
        values = template.setting_values(
            request["source_form"]["settings"], request["target_form"]["settings"]
        )
        values |= {name: str(path) for name, path in paths.items()}
        try:
            ended = self._fork(values) or self._exec(values)
        except Broken as broken:
            ended = {"error": f"the process that runs it {broken}"}
        self._output = self._last.stderr().replace(str(root.parent), "...")
        if "error" in ended:
            return Reply("error", ended["error"])
        if (status := ended["status"]) is None:
            return Reply("error", f"did not exit within {self._limits.timeout:g} s", timed_out=True)
        if status:
            said = ": ".join(filter(None, [describe_exit(status), self._output.rpartition("\n")[2][:300]]))
            return Reply("error" if status < 0 else "refused", said)
        # It may have added a suffix, as in `{output}.safetensors`.
        written = [*output.iterdir()]
        return Reply("ok", facts={"path": (written[0] if len(written) == 1 else paths["output"]).name})

    def confirmed(self, put: Callable[[], "Outcome"]) -> "Outcome":
        """The first verdict of each kind that a fork could have caused is left to a new interpreter."""
        outcome = put()
        kind = outcome.verdict, self._route
        if self._last is self._forks and outcome.verdict == "pass":
            if not self._route:
                self._witness = put
            elif self._witness:
                self._replay(self._witness)
        if self._last is self._forks and (outcome.failed or self._route) and kind not in self._confirmed:
            self._confirmed.add(kind)
            python, self._python = self._python, None
            forked, outcome = outcome, put()
            if outcome.verdict == forked.verdict:
                self._python = python
            else:
                self._stop_forking(f"a case was {forked.verdict} with them and {outcome.verdict} without")
        if self._last is self._forks and self._route and outcome.verdict == "pass":
            return replace(outcome, not_judged=[*outcome.not_judged, _IMPORTED_AHEAD])
        if outcome.verdict in ("crash", "timeout") and outcome.stderr:
            message = f"{outcome.message}\nthe end of its output:\n{outcome.stderr}"
            return replace(outcome, message=message, stderr="")
        return outcome

    def stderr(self) -> str:
        return self._output

    def close(self) -> None:
        try:
            self._plain.stop()
        finally:
            if self._forks:
                self._forks.stop()

    def _replay(self, witness: Callable[[], "Outcome"]) -> None:
        """If that case still passes, its route is confirmed, without the imports of a new interpreter."""
        route, self._witness = self._route, None
        if witness().verdict == "pass" and self._last is self._forks:
            self._confirmed.add(("pass", self._route))
        self._route, self._last = route, self._forks or self._last

    def _exec(self, values: dict[str, str]) -> dict[str, Any]:
        timeout = self._limits.timeout + 2 * self._import_seconds
        return self._tell(
            self._plain, timeout, op="exec", words=template.fill(self.words, values), timeout=timeout
        )

    def _fork(self, values: dict[str, str]) -> dict[str, Any] | None:
        """None if it has to be started afresh."""
        if not (self._python and self._forks):
            return None
        timeout, startup = self._limits.timeout, self._limits.startup
        words, program = template.fill(self._python.rest, values), self._python.program
        message = {"words": words, "same_program": words[: len(program)] == program}
        try:
            # Both the server and its fork may have imports to do.
            ended = self._tell(
                self._forks, timeout + 2 * startup, op="fork", timeout=timeout, startup=startup, **message
            )
        except Broken as broken:
            self._stop_forking(f"the process that holds them {broken}")
            return None
        self._import_seconds, self._route = ended["saved"], ended["route"]
        return ended

    def _stop_forking(self, reason: str) -> None:
        self._python = None
        self.notes.append(f"the command's imports were not kept between cases: {reason}")

    def _tell(self, server: Worker, seconds: float, **message: object) -> dict[str, Any]:
        self._last = server
        try:
            if not server.is_idle():
                server.start()
            server.send(json.dumps(message).encode())
            # The server keeps the time itself. This is for a server that is stuck.
            reply: dict[str, Any] = json.loads(server.receive(seconds + 10))
            # Read now, what it printed is not taken for the next command's.
            server.stderr()
        except (Broken, ValueError) as error:
            server.stop()
            raise Broken(str(error)) from error
        return reply


def _name(words: Sequence[str]) -> str:
    """What a person would call it: `verl.model_merger`, `convert.py` or `cp`."""
    python = template.as_python(words)
    if not python or python.rest[0] == "-c":
        return Path(words[0]).name or words[0]
    return python.rest[1] if python.rest[0] == "-m" else Path(python.rest[0]).name
