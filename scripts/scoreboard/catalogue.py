"""What the scoreboard is told rather than measures: its rows, and the faults with their standing."""

import ast
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import msgspec
from packaging.utils import canonicalize_name

CHECKOUT = Path(__file__).resolve().parents[2]
FINDINGS = CHECKOUT / "findings"
# What came of a finding's script.
CONFIRMED, FIXED, BROKEN = "confirmed", "not reproduced", "the script failed"
OTHER_VERSION = "not run, for want of its version"


@dataclass(frozen=True)
class Row:
    environment: str
    library: str
    min_pass: int
    runs: str
    leaves_out: str
    parts: tuple[tuple[str, ...], ...] = ((),)


class Fault(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    library: str
    scripts: tuple[str, ...]
    effect: Literal["wrong data", "raises"]
    standing: Literal["undisputed", "disputed", "deliberate"] = "undisputed"
    # In place of the first script's first line.
    summary: str = ""
    published: str = ""
    reports: tuple[str, ...] = ()
    note: str = ""

    @property
    def headline(self) -> str:
        return self.summary or docstring(FINDINGS / f"{self.scripts[0]}.py").partition("\n")[0]


def docstring(script: Path) -> str:
    return ast.get_docstring(ast.parse(script.read_bytes())) or ""


def versions_named(script: Path) -> dict[str, str]:
    """By package, from the docstring's paragraph that starts with "Seen in"."""
    seen = docstring(script).partition("Seen in ")[2].partition("\n\n")[0]
    pairs = re.findall(r"([\w-]+)\s(\d+\.\d+\.\d+)", seen)
    return {canonicalize_name(package): version for package, version in pairs}


def environment_of(script: Path) -> str:
    return next(row.environment for row in ROWS.values() if script.name.startswith(f"{row.library}_"))


ROWS = msgspec.toml.decode(Path(__file__).with_name("rows.toml").read_bytes(), type=dict[str, Row])
FAULTS = msgspec.toml.decode((FINDINGS / "faults.toml").read_bytes(), type=dict[str, list[Fault]])["fault"]
SCRIPTS = sorted(FINDINGS.glob("*.py"))
