"""From the text of one statement to its names and attributes."""

import re
from dataclasses import dataclass
from typing import NamedTuple

from shardcheck.contract.errors import Refusal
from shardcheck.contract.text import suggestion

MACROS = ("fused_qkv", "fused_qkv_old", "fused_qkv_tp", "fused_ffn")
TRANSPOSE = "^T"
_MAX_DIGITS = 18
_MAX_NAME_LENGTH = 1000
ATTRIBUTES = {
    "axis": "integer",
    "permute": "string",
    "dtype": "string",
    "src_dtype": "string",
    "dst_dtype": "string",
    "num_heads": "integer",
    "num_key_value_groups": "integer",
    "src_tp": "integer",
    "dst_tp": "integer",
    "stack": "integer",
    "unstack": "integer",
    "count": "integer",
    "first": "integer",
    "shape": "string",
    "src_shape": "string",
    "dst_shape": "string",
    "slice": "string",
    "pad": "string",
    "size": "integer",
    "sizes": "string",
    "interleave": "either",
}
_TOKEN = re.compile(
    r"""(?P<name>[A-Za-z_][A-Za-z0-9_.$*^]*) | (?P<integer>[0-9]+) | (?P<string>'[^'\n]*'|"[^"\n]*")
    | (?P<mark>->|[,=:\[\]]) | (?P<other>[^ \t])""",
    re.VERBOSE,
)


class Line(str):
    """A statement that knows its file and line, for messages."""

    where: str


class Name(NamedTuple):
    # Without ^T.
    text: str
    column: int
    transposed: bool = False
    # Of `text[i:j]`.
    numbers: range | None = None


class Attribute(NamedTuple):
    value: str
    column: int


@dataclass(frozen=True)
class Statement:
    where: str
    left: tuple[Name, ...]
    right: tuple[Name, ...]
    macro: str | None
    # In their written order.
    attributes: dict[str, Attribute]

    def refusal(self, message: str, column: int | None = None, code: str = "invalid_statement") -> Refusal:
        return Refusal(f"{self.where}, column {column or self.left[0].column}: {message}", code)

    def integer(self, key: str, default: int = 0) -> int:
        return int(self.attributes[key].value) if key in self.attributes else default

    def allow(self, what: str, allowed: tuple[str, ...], required: tuple[str, ...]) -> None:
        """Refuses any other attribute, and the lack of a required one."""
        for key, attribute in self.attributes.items():
            if key not in allowed:
                raise self.refusal(f"{what} takes no {key}", attribute.column)
        for key in required:
            if key not in self.attributes:
                raise self.refusal(f"{what} needs {key}", self.right[-1].column)


def parse_statement(text: str, index: int = 0) -> Statement:
    """`index` is its place in the program. Raises `Refusal`."""
    tokens = _Tokens(text, text.where if isinstance(text, Line) else f"statements: line {index + 1}")
    left = [_name(tokens, on_left=True)]
    while tokens.skip(","):
        left.append(_name(tokens, on_left=True))
    tokens.take("->", "',' or '->'")
    right = [_name(tokens, on_left=False)]
    macro, attributes = None, dict[str, Attribute]()
    while tokens.skip(","):
        if tokens.peek(1).kind == "=":
            _attribute(tokens, attributes)
        elif tokens.peek().text in MACROS and not macro:
            macro = tokens.take("name", "a macro").text
        elif macro or attributes:
            raise tokens.unexpected("an attribute, as names come first")
        else:
            right.append(_name(tokens, on_left=False))
    tokens.take("end", "',' or the end of the statement")
    return Statement(tokens.where, tuple(left), tuple(right), macro, attributes)


class _Token(NamedTuple):
    kind: str
    text: str
    column: int


class _Tokens:
    def __init__(self, text: str, where: str) -> None:
        text = text.rstrip(" \t\r\n")
        self.where = where
        self._tokens = [
            _Token(
                found[0] if found.lastgroup == "mark" else str(found.lastgroup), found[0], found.start() + 1
            )
            for found in _TOKEN.finditer(text)
        ] + [_Token("end", "", len(text) + 1)] * 2
        self._position = 0

    def peek(self, ahead: int = 0) -> _Token:
        return self._tokens[self._position + ahead]

    def skip(self, kind: str) -> bool:
        found = self.peek().kind == kind
        self._position += found
        return found

    def take(self, kind: str, wanted: str) -> _Token:
        token = self.peek()
        if not self.skip(kind):
            raise self.unexpected(wanted)
        if kind == "integer" and len(token.text) > _MAX_DIGITS:
            raise self.refusal(token, f"an integer has at most {_MAX_DIGITS} digits")
        return token

    def unexpected(self, wanted: str) -> Refusal:
        token = self.peek()
        found = {"": "the end", "'": "a quote that is never closed", '"': "a quote that is never closed"}
        return self.refusal(token, f"expected {wanted}, but found {found.get(token.text, repr(token.text))}")

    def refusal(self, token: _Token, message: str) -> Refusal:
        return Refusal(f"{self.where}, column {token.column}: {message}", "invalid_statement")


def _name(tokens: _Tokens, on_left: bool) -> Name:
    token = tokens.take("name", "a name")
    text = token.text.removesuffix(TRANSPOSE) if on_left else token.text
    transposed, numbers = text != token.text, None
    if tokens.skip("["):
        start = int(tokens.take("integer", "an integer").text)
        tokens.take(":", "':'")
        numbers = range(start, int(tokens.take("integer", "an integer").text))
        tokens.take("]", "']'")
    if len(text) > _MAX_NAME_LENGTH:
        raise tokens.refusal(token, f"a name has at most {_MAX_NAME_LENGTH} characters")
    if "^" in text:
        raise tokens.refusal(token, "'^' is only for one ^T at the end of a name on the left")
    if text in MACROS:
        raise tokens.refusal(token, f"{text} goes after the names on the right")
    if numbers is not None and not numbers:
        raise tokens.refusal(token, f"the range [{numbers.start}:{numbers.stop}] is empty")
    if text.count("*") + transposed + bool(numbers) > 1:
        raise tokens.refusal(token, "a name takes only one of '*', '^T' and a range, once")
    return Name(text, token.column, transposed, numbers)


def _attribute(tokens: _Tokens, attributes: dict[str, Attribute]) -> None:
    key = tokens.take("name", "an attribute")
    if key.text not in ATTRIBUTES:
        hint = suggestion(key.text, ATTRIBUTES) or f"; the attributes are {', '.join(ATTRIBUTES)}"
        raise tokens.refusal(key, f"unknown attribute {key.text!r}{hint}")
    if key.text in attributes:
        raise tokens.refusal(key, f"{key.text} is given twice")
    tokens.skip("=")
    kind = ATTRIBUTES[key.text]
    if kind == "integer" or (kind == "either" and tokens.peek().kind != "string"):
        value = tokens.take("integer", "an integer with no sign").text
    else:
        value = tokens.take("string", "a string in quotes").text[1:-1]
    attributes[key.text] = Attribute(value, key.column)
