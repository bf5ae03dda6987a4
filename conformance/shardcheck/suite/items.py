"""Cases as pytest items."""

import json
import shutil
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pytest

from shardcheck.contract.errors import InputError
from shardcheck.contract.text import inert
from shardcheck.corpus.case import Case, case_files
from shardcheck.judge.outcome import SKIPS, Outcome
from shardcheck.runner.known_failures import KnownFailure
from shardcheck.runner.running import Runner
from shardcheck.suite.models import result_fields
from shardcheck.suite.options import Options
from shardcheck.suite.output import hanging, write_whole
from shardcheck.tensors import tensorfile

NODE = "shardcheck"
# The names under which results travel to the controller, in `user_properties`.
RESULT = "shardcheck"
FUZZ_RESULT = "shardcheck-fuzz"
COMPLAINT = "shardcheck-complaint"


@dataclass(frozen=True)
class Context:
    options: Options
    runner: Runner
    known: dict[str, KnownFailure]


class Failure(Exception):
    """Shown as its text alone."""

    def __init__(self, text: str) -> None:
        super().__init__(inert(text, keep="\n"))


class SuiteCollector(pytest.Collector):
    def __init__(
        self, make_items: Callable[[pytest.Collector], Iterable[pytest.Item]], **arguments: Any
    ) -> None:
        super().__init__(name=NODE, nodeid=NODE, **arguments)
        self._make_items = make_items

    def collect(self) -> Iterable[pytest.Item]:
        return self._make_items(self)


class SuiteItem(pytest.Item):
    def __init__(self, name: str, context: Context, **arguments: Any) -> None:
        super().__init__(name=name, nodeid=f"{NODE}::{name}", **arguments)
        self.context = context
        # What a host's hooks read from a test function.
        self.module, self.cls, self.instance, self.originalname = sys.modules[__name__], None, None, name
        self.function = self.obj = type(self).runtest
        self.fixturenames: list[str] = []
        self.funcargs: dict[str, object] = {}

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.config.rootpath / NODE, 0, self.name

    def repr_failure(self, excinfo: pytest.ExceptionInfo[BaseException], style: Any = None) -> Any:
        if isinstance(excinfo.value, pytest.xfail.Exception):
            return str(excinfo.value)
        if not isinstance(excinfo.value, Failure):
            return super().repr_failure(excinfo, style)
        shown = excinfo.getrepr(style="value", chain=False)
        if shown.reprcrash:
            # In CI and with -vv, pytest's closing summary would print the whole diagnosis again.
            shown.reprcrash.message = str(excinfo.value).partition("\n")[0]
        return shown

    def keep(self, case: Case, outcome: Outcome, runner: Runner | None = None) -> str:
        """Write the case as asked, and the answer, under `--impl-keep`. Returns a line about it."""
        folder = Path(self.context.options.keep or "", case.id)
        runner = runner or self.context.runner
        files = case_files(runner.restate(case))
        files |= {f"output/{name}": data for name, data in (runner.answers or {}).pop(case.id, {}).items()}
        files["verdict.txt"] = describe_failure(case, outcome).encode(errors="replace") + b"\n"
        if outcome.actual:
            files["actual.safetensors"] = tensorfile.encode(outcome.actual)
        try:
            (folder / "actual.safetensors").unlink(missing_ok=True)
            shutil.rmtree(folder / "output", ignore_errors=True)
            for name, data in files.items():
                write_whole(folder / name, data)
        except OSError as error:
            self.user_properties.append((COMPLAINT, f"{folder}: cannot be written: {error.strerror}"))
            return f"not kept: {error.strerror}"
        return f"kept:  {folder}"


class CaseItem(SuiteItem):
    def __init__(self, case: Case, **arguments: Any) -> None:
        super().__init__(name=case.id, **arguments)
        self.case = case
        for marker in markers(case):
            self.add_marker(marker)

    def runtest(self) -> None:
        case, options = self.case, self.context.options
        with stopping_on_our_errors():
            outcome, known = self.context.runner.run(case), self.context.known.get(case.id)
        if self.config.getoption("capture", None) == "no" and outcome.stderr:
            print(inert(outcome.stderr, keep="\n\t"), file=sys.stderr)
        as_listed = known.reason if known and known.verdict == outcome.verdict else None
        result = as_result(case, outcome, options.rerun(case.id)) | (
            {"known_failure": as_listed} if as_listed else {}
        )
        self.user_properties.append((RESULT, json.dumps(result)))
        kept = self.keep(case, outcome) if options.keep and outcome.failed else None
        if outcome.verdict in SKIPS and (as_listed or not known):
            pytest.skip(inert(f"{outcome.verdict}: {outcome.message.splitlines()[0]}"))
        if as_listed:
            pytest.xfail(inert(f"{outcome.verdict}: {as_listed}"))
        if known or outcome.failed:
            surprise = ""
            if known and not as_listed:
                surprise = f"listed as a known failure ({known.verdict}), but the verdict is "
            lines = [surprise + describe_failure(case, outcome), f"rerun: {options.rerun(case.id)}"]
            if outcome.failed:
                lines.append(kept or "add --impl-keep=DIR to keep its inputs and its answer")
            raise Failure("\n".join(lines))


@contextmanager
def stopping_on_our_errors() -> Iterator[None]:
    """A full scratch disk or a damaged case is no verdict on the implementation."""
    try:
        yield
    except (OSError, InputError) as error:
        pytest.exit(inert(f"shardcheck cannot go on: {error}"), pytest.ExitCode.USAGE_ERROR)


def markers(case: Case) -> list[str]:
    return [
        name
        for name in (*case.features, case.grade, case.operation)
        if name.isidentifier() and name[0] != "_"
    ]


def as_result(case: Case, outcome: Outcome, rerun: str) -> dict[str, Any]:
    """An entry of the report's `results`."""
    details: dict[str, Any] = {
        "rerun": rerun,
        "cause": outcome.cause,
        "wrong_elements": outcome.wrong_elements,
        "judged": outcome.judged,
        "not_judged": outcome.not_judged,
    }
    if case.operation == "convert_model":
        details |= {**result_fields(case), "wrong_tensors": outcome.wrong_tensors}
    return {
        "case": case.id,
        "operation": case.operation,
        "grade": case.grade,
        "features": case.features,
        "codes": case.codes,
        "verdict": outcome.verdict,
        "message": outcome.message.encode(errors="backslashreplace").decode(),
        "purpose": case.purpose,
        **{key: value for key, value in details.items() if value},
    }


def describe_failure(case: Case, outcome: Outcome) -> str:
    stderr = [hanging(f"its stderr:\n{outcome.stderr}")] if outcome.stderr else []
    return "\n".join(
        [headline(outcome.verdict, outcome.message), *stderr, "", hanging(f"made to catch: {case.purpose}")]
    )


def headline(verdict: str, message: str) -> str:
    """The judge lays out a wrong answer's lines. Any other message is the implementation's."""
    text = ": ".join(filter(None, [verdict, message[:6000]]))
    return text if verdict == "wrong" else hanging(text)
