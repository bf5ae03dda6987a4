"""Turning an answer into tensors.

An operation whose answer is a plan or a file has a reader here,
`read(case, output, facts)`. That returns tensors, or raises `NoAnswer` or `WrongAnswer`.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from shardcheck.contract.operations import ANSWERED_WITH_FACTS
from shardcheck.corpus.case import Case
from shardcheck.judge.answers import convert_adapter, plan
from shardcheck.judge.answers.files import read_result
from shardcheck.judge.outcome import NoAnswer
from shardcheck.tensors.dtypes import Array

READERS = {"plan": plan.read, "convert_adapter": convert_adapter.read}


def read_answer(case: Case, output: Path, facts: Mapping[str, Any]) -> Mapping[str, Array]:
    """For an invalid case, this only makes sure that there is an answer."""
    if case.operation in ANSWERED_WITH_FACTS and not facts:
        raise NoAnswer("said ok, but gave no facts")
    if case.operation in READERS:
        return {} if case.codes else READERS[case.operation](case, output, facts)
    if case.operation in ANSWERED_WITH_FACTS:
        return {}
    return read_result(output)
