"""What the scoreboard is told rather than measures: its rows, and the faults with their standing."""

import ast
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import msgspec

CHECKOUT = Path(__file__).resolve().parents[2]
FINDINGS = CHECKOUT / "findings"
# What came of a run, and of a finding's script.
AS_LISTED, SURPRISING = "as listed", "not as listed"
CONFIRMED, FIXED, BROKEN = "confirmed", "not reproduced", "the script failed"


@dataclass(frozen=True)
class Row:
    environment: str
    library: str
    min_pass: int
    runs: str
    leaves_out: str
    options: tuple[str, ...] = ()

    @property
    def scripts(self) -> list[Path]:
        return sorted(FINDINGS.glob(f"{self.library}_*.py"))


class Fault(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    library: str
    scripts: tuple[str, ...]
    effect: Literal["wrong data", "raises"]
    standing: Literal["undisputed", "disputed", "deliberate"] = "undisputed"
    # In place of the first script's first line.
    summary: str = ""
    reports: tuple[str, ...] = ()
    note: str = ""

    @property
    def headline(self) -> str:
        return self.summary or docstring(FINDINGS / f"{self.scripts[0]}.py").partition("\n")[0]


def docstring(script: Path) -> str:
    return ast.get_docstring(ast.parse(script.read_bytes())) or ""


ROWS = msgspec.toml.decode(Path(__file__).with_name("rows.toml").read_bytes(), type=dict[str, Row])
FAULTS = msgspec.toml.decode((FINDINGS / "faults.toml").read_bytes(), type=dict[str, list[Fault]])["fault"]
