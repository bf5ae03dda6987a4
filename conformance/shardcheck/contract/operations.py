"""The operations, and what goes into and comes out of one."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from shardcheck.contract.errors import Refusal
from shardcheck.contract.text import parse_json, read_document


@dataclass(frozen=True)
class Operation:
    """What every layer may know of an operation. docs/architecture.md says how to add one."""

    # A mapping that an implementation returns is its facts, rather than its tensors.
    gives_facts: bool = False
    # Each element of the answer is an element of a fragment, moved and perhaps cast.
    only_moves: bool = False
    # Its answer may be the output folder itself, so that has a result file only if there are tensors.
    gives_folder: bool = False


TRAITS = {
    "reshard": Operation(only_moves=True),
    "manifest": Operation(gives_facts=True),
    "plan": Operation(gives_facts=True),
    "load_adapter": Operation(),
    "merge_adapter": Operation(),
    "convert_adapter": Operation(),
    "blocks": Operation(),
    "convert_model": Operation(gives_folder=True),
}
OPERATIONS = tuple(TRAITS)
ANSWERED_WITH_FACTS = tuple(name for name, operation in TRAITS.items() if operation.gives_facts)

GRADES = ("values", "structure", "integrity")
# The grade of a valid case that an engine answers, and that differs from its twin by one setting.
SETTINGS = "settings"
ALL_GRADES = (GRADES[0], SETTINGS, *GRADES[1:])
# An engine's operation. No case is of it: it is asked of what `convert_model` wrote.
LOGITS_OPERATION = "logits"
PROFILES = ("fsdp2", "hsdp", "megatron-tp", "zero2", "zero3", "hf-to-tp")

PROTOCOL_VERSION = 1
REQUEST_FILE = "request.json"
RESULT_FILE = "result.safetensors"


def grades_shown(present: Iterable[str]) -> tuple[str, ...]:
    """The columns of a table of results. Only a run with an engine has `settings`."""
    return ALL_GRADES if SETTINGS in present else GRADES


@dataclass(frozen=True)
class RawRequest:
    """A folder of input files and its request, as parsed JSON that nothing has checked."""

    root: Path
    document: Any

    @classmethod
    def read(cls, root: Path | str) -> Self:
        path = Path(root) / REQUEST_FILE
        try:
            return cls(Path(root), parse_json(read_document(path)))
        except Refusal as refusal:
            raise Refusal(f"{path}: {refusal}", refusal.code) from refusal


@dataclass(frozen=True)
class Answer:
    """An answer that has files, or both tensors and facts."""

    tensors: Mapping[str, Any] = field(default_factory=dict)
    facts: Mapping[str, Any] = field(default_factory=dict)
    files: Mapping[str, bytes] = field(default_factory=dict)
