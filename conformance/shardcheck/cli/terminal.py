"""Writing to the terminal. Names and messages come from users' files, so they are always escaped."""

import sys

from shardcheck.contract.text import inert


def say(line: str = "") -> None:
    print(inert(line))


def complain(message: str) -> None:
    """One unwrapped line on stderr."""
    print(f"shardcheck: {inert(message)}", file=sys.stderr)
