"""Writing to the terminal. Names and messages come from users' files, so they are always escaped."""

import sys

from shardcheck.contract.text import printable


def say(line: str = "") -> None:
    print(printable(line))


def complain(message: str) -> None:
    """One unwrapped line on stderr."""
    print(f"shardcheck: {printable(message)}", file=sys.stderr)
