"""Lists of the cases that an implementation is known to fail."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tomlkit
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.version import InvalidVersion, Version
from tomlkit.items import AoT, Array

from shardcheck.contract import schemas
from shardcheck.contract.errors import InputError
from shardcheck.contract.text import load_text, load_toml, suggestion
from shardcheck.judge.outcome import FAILURES

# Which of these cases there are depends on the run's options.
_MADE_FOR_THE_RUN = "swept/"
# In valid TOML. Strings are matched so that a `#` inside one is passed over.
_STRING_OR_COMMENT = re.compile(
    r'''(?s:"""(?:\\.|[^\\])*?"{3,5}|'{3}.*?'{3,5})|"(?:\\.|[^"\\])*"|'[^']*'|(#.*)'''
)


@dataclass(frozen=True)
class KnownFailure:
    case: str
    verdict: str
    reason: str
    versions: str | None = None

    def holds_for(self, version: str) -> bool:
        return not self.versions or SpecifierSet(self.versions).contains(Version(version), prereleases=True)


def read(path: Path, version: str) -> list[KnownFailure]:
    document = load_toml(path)
    schemas.validate(document, "known-failures", path)
    entries = [KnownFailure(**entry) for entry in document.get("failure", ())]
    for index, entry in enumerate(entries):
        where = f"{path}: failure[{index}].versions"
        try:
            entry.holds_for(version)
        except InvalidSpecifier as error:
            raise InputError(f"{where}: {entry.versions!r} is not a range such as '>=2.9,<2.14'") from error
        except InvalidVersion as error:
            raise InputError(
                f"{where}: the implementation's version, {version!r}, cannot be compared"
            ) from error
    return entries


def load(path: Path, version: str, case_ids: Collection[str], hint: str = "") -> dict[str, KnownFailure]:
    """The entries that hold for this version, by case."""
    holding: dict[str, KnownFailure] = {}
    for index, entry in enumerate(read(path, version)):
        where = f"{path}: failure[{index}].case"
        if entry.case not in case_ids and not entry.case.startswith(_MADE_FOR_THE_RUN):
            raise InputError(
                f"{where}: {entry.case!r} is not in the corpus{suggestion(entry.case, case_ids)}{hint}"
            )
        if entry.holds_for(version) and holding.setdefault(entry.case, entry) is not entry:
            raise InputError(f"{where}: {entry.case!r} is listed twice")
    return holding


def updated(path: Path, version: str, results: Iterable[Mapping[str, Any]]) -> str:
    """The file with a run's failures. It keeps every comment, and each entry that the run did not refute."""
    seen = {result["case"]: result for result in results}
    old, text = (read(path, version), load_text(path)) if path.exists() else ([], "")
    refuted = [
        index
        for index, entry in enumerate(old)
        if entry.case in seen and entry.holds_for(version) and entry.verdict != seen[entry.case]["verdict"]
    ]
    listed = {entry.case for n, entry in enumerate(old) if entry.holds_for(version) and n not in refuted}
    new = [
        {
            "case": case,
            "verdict": result["verdict"],
            "reason": result.get("known_failure") or _first_line(result),
        }
        for case, result in sorted(seen.items())
        if result["verdict"] in FAILURES and case not in listed
    ]
    document = tomlkit.parse(text.rstrip("\n") + "\n" if text else "")
    entries, start = document.get("failure", []), "" if "version" in document else "version = 1\n"
    if isinstance(entries, Array):
        # It is written as `failure = [{...}]`, which no [[failure]] may follow.
        for index in reversed(refuted):
            del entries[index]
        entries.extend(new)
        changed = document.as_string()
        return start + changed + "".join((Counter(_comments(text)) - Counter(_comments(changed))).elements())
    # The comments above an entry are part of the one before it, so those of a refuted entry stay in place.
    orphans = ""
    for index, table in enumerate(entries):
        if index in refuted:
            orphans += "".join(_comments(tomlkit.dumps({"failure": AoT([table], parsed=True)})))
        else:
            table.trivia.indent, orphans = orphans + table.trivia.indent, ""
    for index in reversed(refuted):
        del entries[index]
    if not entries:
        document.pop("failure", None)
    tables = "".join("\n[[failure]]\n" + tomlkit.dumps(entry) for entry in new)
    return (start + document.as_string() + orphans).rstrip("\n") + "\n" + tables


def _comments(text: str) -> list[str]:
    return [f"{comment}\n" for comment in _STRING_OR_COMMENT.findall(text) if comment]


def _first_line(result: Mapping[str, Any]) -> str:
    return str(result["message"].partition("\n")[0] or result["verdict"])
