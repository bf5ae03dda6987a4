"""Reading the text files that people write, and showing their text safely."""

import codecs
import difflib
import json
import re
import tomllib
from collections.abc import Iterable
from itertools import accumulate
from pathlib import Path
from typing import Any

from shardcheck.contract import limits
from shardcheck.contract.errors import InputError, Refusal

_NOT_STRUCTURE = bytes(set(range(256)) - set(b'[]{}"'))
_DEPTH_STEP = {ord("["): 1, ord("{"): 1, ord("]"): -1, ord("}"): -1, ord('"'): 0}
# GitHub Actions obeys `::` after any indent. It, Azure Pipelines and TeamCity obey `##[`, `##vso[` or
# `##teamcity[` anywhere in a line.
_CI_COMMAND = re.compile(r"^([ \t]*):(?=:)|#(?=#[a-zA-Z]*\[)", re.MULTILINE)


def clean(data: bytes) -> bytes:
    """The same text as UTF-8 with plain newlines, whatever BOM and line endings an editor gave it."""
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        data = data.decode("utf-16", errors="replace").encode()
    return data.removeprefix(codecs.BOM_UTF8).replace(b"\r\n", b"\n").replace(b"\r", b"\n")


def read_document(path: Path) -> bytes:
    """A text file's cleaned bytes. Raises `Refusal`."""
    try:
        if (size := path.stat().st_size) > limits.MAX_DOCUMENT_BYTES:
            raise Refusal(f"{size} bytes; the limit is {limits.MAX_DOCUMENT_BYTES}", "limit_exceeded")
        return clean(path.read_bytes())
    except OSError as error:
        raise Refusal(f"cannot be read: {error.strerror}", "missing_file") from error


def parse_json(data: bytes) -> Any:
    """Raises `Refusal`, and does so for a limit before any object is built."""
    if data.count(b'"fragment_id"') > limits.MAX_FRAGMENTS:
        raise Refusal(f"more than {limits.MAX_FRAGMENTS} fragments", "limit_exceeded")
    if _nests_too_deeply(data):
        raise Refusal(f"nested more than {limits.MAX_NESTING} levels deep", "limit_exceeded")
    try:
        return json.loads(_decode(data))
    except ValueError as error:
        raise Refusal(f"not valid JSON: {error}", "invalid_document") from error


def load_text(path: Path) -> str:
    """A user's text file. Like the other loaders, raises an `InputError` that names it."""
    try:
        return _decode(read_document(path))
    except Refusal as refusal:
        raise InputError(f"{path}: {refusal}") from refusal


def load_json(path: Path) -> Any:
    try:
        return parse_json(read_document(path))
    except Refusal as refusal:
        raise InputError(f"{path}: {refusal}") from refusal


def load_toml(path: Path) -> dict[str, Any]:
    return parse_toml(load_text(path), str(path))


def parse_toml(text: str, origin: str) -> dict[str, Any]:
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        # Quoted, the line shows what an editor hides, such as a no-break space.
        place = re.search(r"at line (\d+), column \d+\)$", str(error))
        line = text.split("\n")[int(place[1]) - 1] if place else ""
        raise InputError(f"{origin}: not valid TOML: {error}" + f": {line!r:.120}" * bool(line)) from error


def suggestion(word: str, known: Iterable[str]) -> str:
    """The end of a message about an unknown word: the nearest known one, if any is near."""
    nearest = difflib.get_close_matches(word, list(known), n=1, cutoff=0.5)
    return f"; did you mean {nearest[0]!r}?" if nearest else ""


def printable(text: str, keep: str = "") -> str:
    """Escape whatever a terminal would obey instead of show, except the characters in `keep`."""
    return "".join(c if c.isprintable() or c in keep else _escaped(c) for c in text)


def inert(text: str, keep: str = "") -> str:
    """Text that neither a terminal nor a CI log takes for a command. `keep` is as for `printable`."""
    return _CI_COMMAND.sub(lambda found: f"{found[1] or ''}\\x{ord(found[0][-1]):x}", printable(text, keep))


def inert_json(document: object, indent: int | None = None) -> str:
    """JSON that `inert` has no need to change, and that still parses to the same values."""
    text = json.dumps(document, indent=indent).replace("\x7f", "\\u007f")
    return _CI_COMMAND.sub(r"\\u0023", text)


def _escaped(character: str) -> str:
    """Python keeps a byte of a file name that is not UTF-8 as one of these surrogates."""
    if "\udc80" <= character <= "\udcff":
        return f"\\x{ord(character) - 0xDC00:02x}"
    return character.encode("unicode_escape").decode()


def _decode(data: bytes) -> str:
    try:
        return data.decode()
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise Refusal(f"line {line} is not UTF-8; save the file as UTF-8", "invalid_document") from error


def _nests_too_deeply(data: bytes) -> bool:
    unescaped = re.sub(rb"\\.", b"", data) if b"\\" in data else data
    structure = unescaped.translate(None, _NOT_STRUCTURE).replace(b'""', b"")
    brackets = re.sub(rb'"[^"]*"', b"", structure)
    return limits.MAX_NESTING + 1 in accumulate(map(_DEPTH_STEP.__getitem__, brackets))
