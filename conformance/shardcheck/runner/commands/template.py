"""A command line with placeholders, and what Python would make of it."""

import re
import shutil
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from shardcheck.contract.errors import InputError
from shardcheck.contract.text import suggestion

_PLACEHOLDER = re.compile(r"(?<!\$)\{(\w+)\}")
_PYTHON = re.compile(r"python[\d.]*")
# The second form is pip's, for an interpreter whose path is long or has a space.
_SHEBANG = re.compile(r"""#!/bin/sh\n'''exec' ["']?(.+?)["']? "\$0"|#! *(?:\S*/env +)?(.+)""")


def setting_values(source: Mapping[str, Any], target: Mapping[str, Any]) -> dict[str, str]:
    """The placeholders that two forms' settings give."""
    settings = {**target, **{f"source_{key}": value for key, value in source.items()}}
    return {key: "" if value is None else str(value) for key, value in settings.items()}


def fill(words: Sequence[str], values: Mapping[str, str]) -> list[str]:
    return [_PLACEHOLDER.sub(lambda found: values.get(found[1], found[0]), word) for word in words]


def check_placeholders(words: Sequence[str], settings: Collection[str]) -> None:
    """Braces in a word with spaces are left alone: that is a program's text, and they may be its own."""
    known = ["input", "output", "model", *settings]
    for word in words:
        for name in _PLACEHOLDER.findall(word) if len(word.split()) == 1 else ():
            if name not in known:
                listed = ", ".join(f"{{{each}}}" for each in known)
                hint = suggestion(name, known) or "."
                raise InputError(f"--impl=run: there is no {{{name}}}{hint} These forms give {listed}")


@dataclass(frozen=True)
class PythonCommand:
    # The words that start Python, with its own options.
    interpreter: Sequence[str]
    # What follows them: -m MODULE, -c CODE or a script, and then its arguments.
    rest: Sequence[str]

    @property
    def program(self) -> list[str]:
        return [*self.rest[: 2 if self.rest[0] in ("-m", "-c") else 1]]


def as_python(words: Sequence[str]) -> PythonCommand | None:
    """None for any command that is not plainly a Python program."""
    start = 0
    if Path(words[0]).name == "env":
        start = next((n for n, word in enumerate(words) if n and not re.match(r"(?!PATH=)\w+=", word)), 0)
    if not (program := shutil.which(words[start])):
        return None
    if not _PYTHON.fullmatch(Path(program).name):
        interpreter = _interpreter_of(program)
        if not interpreter:
            return None
        words = [*words[:start], *interpreter, program, *words[start + 1 :]]
    end = start + 1
    while end < len(words) and re.fullmatch(r"-[bBEIOPqsSu]+|-[WX].*", words[end]):
        end += 2 if words[end] in ("-W", "-X") else 1
    interpreter, rest = [*words[:end]], words[end:]
    is_plain = rest and (not rest[0].startswith("-") or (rest[0] in ("-m", "-c") and len(rest) > 1))
    if not is_plain or any(map(_PLACEHOLDER.search, interpreter)):
        return None
    return PythonCommand(interpreter, rest)


def _interpreter_of(script: str) -> list[str] | None:
    with suppress(OSError), Path(script).open(errors="surrogateescape") as file:
        if found := _SHEBANG.match(file.read(1000)):
            words = [found[1]] if found[1] else found[2].split()
            return words if words and _PYTHON.fullmatch(Path(words[0]).name) else None
    return None
