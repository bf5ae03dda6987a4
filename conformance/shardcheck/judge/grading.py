"""From a reply to a verdict."""

from collections.abc import Mapping
from typing import Any

from shardcheck.compare.numbers import same
from shardcheck.contract.protocol import Reply
from shardcheck.corpus.case import Case
from shardcheck.corpus.staging import Stage
from shardcheck.judge.answers import read_answer
from shardcheck.judge.explaining import explain
from shardcheck.judge.models import judge_model
from shardcheck.judge.outcome import NoAnswer, Outcome, WrongAnswer
from shardcheck.tensors.dtypes import Array

# For operations that have several right answers.
OWN_JUDGES = {"convert_model": judge_model}


def judge(case: Case, reply: Reply, stage: Stage, exact_codes: bool = False) -> Outcome:
    """A refusal of an invalid case still needs its twin's verdict, which is the runner's business."""
    if reply.status == "error":
        return Outcome("timeout" if reply.timed_out else "crash", reply.message or "reported an error")
    if name := stage.changed_input():
        return Outcome("wrong", f"changed its input file {name}")
    if reply.status == "unsupported":
        return Outcome("unsupported", reply.message or "gave no reason")
    if reply.status == "refused":
        return _judge_refusal(case, reply, exact_codes)
    try:
        if case.operation in OWN_JUDGES:
            return OWN_JUDGES[case.operation](case, stage.output, reply.facts or {})
        tensors = read_answer(case, stage.output, reply.facts or {})
    except NoAnswer as error:
        return Outcome("crash", str(error))
    except WrongAnswer as error:
        return Outcome("wrong", str(error))
    if case.codes:
        return Outcome("accepted", f"answered input that must be refused ({' or '.join(case.codes)})")
    return compare(case, tensors, reply.facts or {})


def compare(case: Case, tensors: Mapping[str, Array], facts: Mapping[str, Any]) -> Outcome:
    wrong = [
        name
        for name in sorted({*case.tensors, *tensors})
        if name not in case.tensors or name not in tensors or not same(case.tensors[name], tensors[name])
    ]
    if wrong:
        return explain(case, tensors, wrong)
    for name, expected in case.facts.items():
        if difference := _fact_difference(name, expected, facts.get(name)):
            return Outcome("wrong", difference, actual=tensors)
    return Outcome("pass")


def _judge_refusal(case: Case, reply: Reply, exact_codes: bool) -> Outcome:
    said = ": ".join(filter(None, [reply.code, reply.message])) or "no reason given"
    if not case.codes:
        return Outcome("refused", f"refused valid input: {said}")
    if exact_codes and reply.code not in case.codes:
        return Outcome(
            "refused", f"expected the code {' or '.join(case.codes)}, not {reply.code}: {reply.message}"
        )
    return Outcome("pass", said)


def _fact_difference(name: str, expected: Any, actual: Any) -> str | None:
    """An answer may have facts that the case does not ask for."""
    if isinstance(expected, dict) and isinstance(actual, dict):
        differences = (
            _fact_difference(f"{name}.{key}", value, actual.get(key)) for key, value in expected.items()
        )
        return next(filter(None, differences), None)
    if expected == actual and isinstance(expected, bool) == isinstance(actual, bool):
        return None
    return f"facts.{name}: expected {expected!r}, got {actual!r}"
