"""Lists of the cases that an implementation is known to fail."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import tomli_w
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.version import InvalidVersion, Version

from shardcheck.contract import schemas
from shardcheck.contract.errors import InputError
from shardcheck.contract.text import load_toml, suggestion
from shardcheck.judge.outcome import FAILURES

# Which of these cases there are depends on the run's options.
_MADE_FOR_THE_RUN = "swept/"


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
    """The file with a run's failures. It keeps its reasons and what it says of other cases and versions."""
    seen = {result["case"]: result for result in results}
    old = read(path, version) if path.exists() else []
    entries = [
        e
        for e in old
        if e.case not in seen or not e.holds_for(version) or e.verdict == seen[e.case]["verdict"]
    ]
    listed = {entry.case for entry in entries if entry.holds_for(version)}
    entries += [
        KnownFailure(case, result["verdict"], result.get("known_failure") or _first_line(result))
        for case, result in seen.items()
        if result["verdict"] in FAILURES and case not in listed
    ]
    tables = (
        "\n[[failure]]\n" + tomli_w.dumps({key: value for key, value in asdict(entry).items() if value})
        for entry in sorted(entries, key=lambda entry: entry.case)
    )
    return "version = 1\n" + "".join(tables)


def _first_line(result: Mapping[str, Any]) -> str:
    return str(result["message"].partition("\n")[0] or result["verdict"])
