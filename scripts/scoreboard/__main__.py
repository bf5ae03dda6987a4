"""Measure every implementation, run every script in findings/, and write docs/scoreboard.md.

Run it as `tox -e scoreboard`. Reports, logs and the HTML page go to build/scoreboard, and what is there is
not measured again.
"""

import argparse
import subprocess
import sys
from pathlib import Path

from scripts.scoreboard import measuring
from scripts.scoreboard.catalogue import ROWS, SCRIPTS
from scripts.scoreboard.publishing import publish

KNOWN = {*ROWS, *(row.environment for row in ROWS.values()), *(script.stem for script in SCRIPTS)}

parser = argparse.ArgumentParser(prog="tox -e scoreboard --", description=__doc__)
parser.add_argument("names", nargs="*", metavar="NAME", help="only this row, script or tox environment")
parser.add_argument("--again", action="store_true", help="first delete the results that they have")
parser.add_argument("--python", type=Path, help="use this Python, which has their library, and not tox's")
only = parser.add_mutually_exclusive_group()
only.add_argument("--pages-only", action="store_true", help="measure nothing")
only.add_argument("--no-pages", action="store_true", help="only measure")
parser.add_argument("--partial", action="store_true", help="write the docs' page though it has gaps")
arguments = parser.parse_args()
if unknown := [name for name in arguments.names if name not in KNOWN]:
    parser.error(f"{unknown[0]} is no script of findings/, and no row or environment of rows.toml")
if arguments.python and not arguments.names:
    parser.error("--python needs the names of what to measure with it")
if not arguments.pages_only:
    if arguments.again:
        measuring.forget(arguments.names or KNOWN)
    for work in measuring.missing(arguments.names):
        try:
            measuring.measure(work, arguments.python)
        except subprocess.CalledProcessError:
            print(f"tox could not build {work.environment}, so its rows are not measured", file=sys.stderr)
if arguments.no_pages:
    sys.exit(any(measuring.missing(arguments.names)))
sys.exit(publish(arguments.partial))
