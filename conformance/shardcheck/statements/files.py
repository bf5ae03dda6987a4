"""Statements as people write them in a file: one a line, with comments and blank lines."""

from pathlib import Path

from shardcheck.contract.errors import InputError, Refusal
from shardcheck.contract.text import load_text
from shardcheck.statements.syntax import Line, parse_statement


def read_statements(path: Path) -> tuple[str, ...]:
    """Any later refusal of one of them names this file and its line. Raises `InputError` for bad syntax."""
    return split_statements(load_text(path), str(path))


def split_statements(text: str, origin: str) -> tuple[str, ...]:
    """The same for text that is already in memory."""
    statements = []
    for number, written in enumerate(text.split("\n"), start=1):
        line = Line(written.partition("#")[0].rstrip())
        line.where = f"{origin}: line {number}"
        if line:
            try:
                parse_statement(line)
            except Refusal as refusal:
                raise InputError(refusal.message) from refusal
            statements.append(line)
    return tuple(statements)
