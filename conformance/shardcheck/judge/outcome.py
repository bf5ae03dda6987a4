"""What the judge concludes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from shardcheck.tensors.dtypes import Array

FAILURES = ("wrong", "accepted", "refused", "crash", "timeout")
SKIPS = ("unsupported", "unproven")
VERDICTS = ("pass", *FAILURES, *SKIPS)


@dataclass(frozen=True)
class Outcome:
    verdict: str
    # The first line stands alone.
    message: str = ""
    # A short name for the likely cause, where the diagnosis is sure of one.
    cause: str | None = None
    # For each wrong tensor of the right shape, the C-order positions of its wrong elements.
    wrong_elements: Mapping[str, list[int]] = field(default_factory=dict)
    # The tensors of a wrong answer.
    actual: Mapping[str, Array] = field(default_factory=dict, repr=False)
    stderr: str = ""
    # In a model case, the names of the answer's tensors that are wrong, missing or extra.
    wrong_tensors: Sequence[str] = ()
    # What a pass covers, and what bears on the model and it does not cover. Short noun phrases.
    judged: Sequence[str] = ()
    not_judged: Sequence[str] = ()

    @property
    def failed(self) -> bool:
        return self.verdict in FAILURES


class NoAnswer(Exception):
    """The implementation said "ok" and left nothing that could be judged."""


class WrongAnswer(Exception):
    """An answer that is wrong before it even becomes tensors."""
