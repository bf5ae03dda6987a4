"""Measure every built-in implementation, run every script in findings/, and write docs/scoreboard.md.

Run it as `tox -e scoreboard`. Reports, logs and the HTML page go to build/scoreboard.
"""

import argparse
import sys

from scripts.scoreboard.catalogue import ROWS
from scripts.scoreboard.measuring import measure_all, publish

parser = argparse.ArgumentParser(prog="tox -e scoreboard --", description=__doc__)
parser.add_argument(
    "names",
    nargs="*",
    metavar="NAME",
    help="measure only these, and their libraries' findings; the others keep their last measurements",
)
parser.add_argument("--no-findings", action="store_true", help="the scripts keep their last outcomes")
parser.add_argument("--pages-only", action="store_true", help="measure nothing, and write the pages again")
arguments = parser.parse_args()
if unknown := [name for name in arguments.names if name not in ROWS]:
    parser.error(f"{unknown[0]} is not one of {', '.join(ROWS)}")
if not arguments.pages_only:
    measure_all(arguments.names or [*ROWS], with_findings=not arguments.no_findings)
sys.exit(publish())
