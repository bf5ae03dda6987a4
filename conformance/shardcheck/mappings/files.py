"""Reading a mapping file, and finding the one for an architecture."""

import ast
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from shardcheck.contract import limits
from shardcheck.contract.errors import InputError, Refusal
from shardcheck.contract.text import load_text, suggestion
from shardcheck.mappings.expressions import parse
from shardcheck.mappings.names import FORMULA, variables_in
from shardcheck.statements.syntax import ATTRIBUTES, MACROS, TRANSPOSE
from shardcheck.tensors.functions import WITH_CONSTANT

VERSION = 1
SUFFIX = ".mapping"
NOTHING = "_"
DERIVED = "derived"
# After the start of some names, in a line that drops them all.
EVERYTHING_UNDER = "**"
# These change values, in their written order, after a statement has moved them.
OF_VALUES = ("dtype", "function", *WITH_CONSTANT)
OF_RANKS = ("shard", "shares", "on")
_ATTRIBUTES = (*ATTRIBUTES, "factors", "groups", "repeat", *OF_RANKS, "function", *WITH_CONSTANT)
# Their values may be in quotes, and have sizes inside.
_QUOTED = ("permute", "shape", "src_shape", "dst_shape", "sizes", "interleave", "factors", *OF_RANKS)
SPANS = ("slice", "pad")
_DIRECTIVES = ("version", "require", "ranks", "dtype", DERIVED, "others")
_MAX_LINE = 4000
_TOKEN = re.compile(r"""'[^']*'|"[^"]*"|\$\{[^{}]*\}|->|(?<=\s)if(?=\s)|.""")
PLAIN_NAME = re.compile(r"(?:\$\{[^{}]*\}|\$LAYER_ID|\$EXPERT_ID|[\w./*]|-(?!>))+")
_RANGE = re.compile(r"(.*)\[([0-9]{1,5}):([0-9]{1,5})\]")


class Unlearnt(Refusal):
    """A mapping is not for this config, as opposed to being wrong for it."""


@dataclass(frozen=True)
class Rule:
    """A statement. One that is `DERIVED` has that as its macro, and `NOTHING` on its left."""

    where: str
    # With any ^T.
    left: tuple[str, ...]
    right: tuple[str, ...]
    macro: str | None
    attributes: tuple[tuple[str, ast.expr], ...]
    condition: ast.expr | None


@dataclass
class MappingFile:
    origin: str
    rules: list[Rule] = field(default_factory=list)
    # Each with its place in the file.
    requirements: list[tuple[str, ast.expr]] = field(default_factory=list)
    ranks: int = 1
    # Of every float tensor whose statement has no dtype of its own.
    dtype: ast.expr | None = None
    # Where it says that a tensor which no statement reads is refused, and not kept.
    refuses_others: str | None = None


def file_for(path: Path, model_type: object) -> Path:
    """`path` is a folder of mappings, or one file."""
    return path if path.is_file() else path / (re.sub(r"[^\w.-]", "-", str(model_type)) + SUFFIX)


def check_mappings(path: Path) -> None:
    """Raises `InputError` unless there is one, and each can be read."""
    _check_exists(path)
    for file in [path] if path.is_file() else sorted(path.glob(f"[!.]*{SUFFIX}")):
        parse_mapping(load_text(file), str(file))


def _check_exists(path: Path) -> None:
    if not (path.is_file() or any(path.glob(f"*{SUFFIX}"))):
        cause = f"has no file that ends in {SUFFIX}" if path.is_dir() else "there is no such folder or file"
        raise InputError(f"{path}: {cause}; --impl-write-mapping learns mappings")


def load_mapping(path: Path, model_type: object, origin: str = "") -> MappingFile:
    """Raises `InputError` for a bad file, and `Unlearnt` if there is none for this architecture."""
    _check_exists(path)
    if not (file := file_for(path, model_type)).exists():
        known = ", ".join(sorted(each.stem for each in path.glob(f"*{SUFFIX}")))
        raise Unlearnt(f"model_type: {path} has no mapping for {model_type!r:.60}, only for {known}")
    return parse_mapping(load_text(file), origin or str(file))


def parse_mapping(text: str, origin: str) -> MappingFile:
    """Raises an `InputError` that names the line."""
    mapping = MappingFile(origin)
    for number, line in enumerate(text.split("\n"), start=1):
        try:
            if len(line) > _MAX_LINE:
                raise Refusal(f"has over {_MAX_LINE} characters")
            _add_line(mapping, _split(line, "#")[0].strip(), f"{origin}: line {number}")
        except Refusal as refusal:
            raise InputError(f"{origin}: line {number}: {refusal}") from refusal
    if not any(line.partition("#")[0].strip() for line in text.split("\n")):
        raise InputError(f"{origin}: is empty; a mapping that changes nothing has the line `others kept`")
    return mapping


def _add_line(mapping: MappingFile, line: str, where: str) -> None:
    if not line:
        return
    if len(_split(line, "->")) > 1:
        mapping.rules.append(_rule(line, where))
        return
    word, rest = [*line.split(maxsplit=1), ""][:2]
    if word == "version":
        if rest != str(VERSION):
            raise Refusal(
                f"its version is {rest!r:.20}, and this release reads {VERSION}; upgrade shardcheck"
            )
    elif word == "require":
        mapping.requirements.append((where, parse(rest)))
    elif word == "dtype":
        mapping.dtype = parse(rest)
    elif word == "ranks":
        if not (re.fullmatch("[0-9]{1,9}", rest) and 1 <= int(rest) <= limits.MAX_MODEL_RANKS):
            raise Refusal(f"ranks is {rest!r:.20}, not a number from 1 to {limits.MAX_MODEL_RANKS}")
        mapping.ranks = int(rest)
    elif word == "others":
        if rest not in ("kept", "refused"):
            raise Refusal(f"others are either kept or refused, not {rest!r:.20}")
        mapping.refuses_others = where if rest == "refused" else None
    elif word == DERIVED:
        mapping.rules.append(_rule(f"{NOTHING} -> {rest}", where, DERIVED))
    else:
        hint = suggestion(word, _DIRECTIVES) or f", and does not start with one of {', '.join(_DIRECTIVES)}"
        raise Refusal(f"{line!r:.80} has no '->'{hint}")


def _rule(line: str, where: str, macro: str | None = None) -> Rule:
    statement, *condition = _split(line, "if")
    before, after, *more = [*_split(statement, "->"), ""]
    if len(more) != 1:
        raise Refusal("a statement has one '->', ahead of any 'if'")
    left, right, attributes = list[str](), list[str](), list[tuple[str, ast.expr]]()
    for text in map(str.strip, _split(before, ",")):
        plain = text.removesuffix(TRANSPOSE)
        left += [name + text[len(plain) :] for name in _names(plain, on_left=True)]
    for text in map(str.strip, _split(after, ",")):
        key, *value = map(str.strip, _split(text, "="))
        if value:
            attributes.append(_attribute(key, "=".join(value), attributes))
        elif text in MACROS and not macro:
            macro = text
        elif attributes:
            raise Refusal(f"expected an attribute, as names come first, but found {text!r:.60}")
        else:
            right += _names(text, on_left=False)
    if not right:
        raise Refusal("there is no name after '->'")
    if NOTHING in (*left, *right) and (attributes or len(left) + len(right) > 2):
        raise Refusal("a line that adds or removes a tensor has one name, and no attribute")
    _check_variables(left, right)
    tree = parse("if".join(condition)) if condition else None
    return Rule(where, tuple(left), tuple(right), macro, tuple(attributes), tree)


def _names(text: str, on_left: bool) -> list[str]:
    # The same on the left, and one less on the right.
    text = text.replace("$LAYER_ID_OFFSET", "$LAYER_ID" if on_left else "${LAYER_ID - 1}")
    if found := _RANGE.fullmatch(text):
        numbers = range(int(found[2]), int(found[3]))
        return [f"{name}_{number}" for name in _names(found[1], on_left) for number in numbers] or _names(
            "", True
        )
    is_quoted = len(text) > 2 and text[0] == text[-1] and text[0] in "'\""
    if not (is_quoted or PLAIN_NAME.fullmatch(text)):
        hint = suggestion("".join(re.findall(r"\$\w*", text)[:1]), ("$LAYER_ID", "$EXPERT_ID"))
        raise Refusal(f"expected a name, but found {text!r:.80}{hint}")
    for formula in FORMULA.findall(text):
        parse(formula)
    return [text[1:-1] if is_quoted else text]


def _check_variables(left: list[str], right: list[str]) -> None:
    """One that only one side has counts the parts of a stack, so there is room for one."""
    for side in (left, right):
        for name in side:
            if lacking := {each for other in side for each in variables_in(other)} - variables_in(name):
                raise Refusal(f"{name!r} lacks ${min(lacking)}; every name of a side has it if one does")
    lone = variables_in(left[0]) ^ variables_in(right[0])
    if len(lone) > 1 and NOTHING not in (*left, *right):
        raise Refusal(f"only one of {' and '.join(sorted(lone))} can count the parts of a tensor")


def _attribute(key: str, text: str, earlier: list[tuple[str, ast.expr]]) -> tuple[str, ast.expr]:
    if key not in _ATTRIBUTES:
        hint = suggestion(key, _ATTRIBUTES) or f"; the attributes are {', '.join(_ATTRIBUTES)}"
        raise Refusal(f"unknown attribute {key!r:.60}{hint}")
    if key in dict(earlier) and key not in OF_VALUES:
        raise Refusal(f"{key} is given twice")
    tree = parse(text)
    if isinstance(tree, ast.Constant) and isinstance(tree.value, str):
        if key in SPANS:
            return key, ast.List([*map(parse, tree.value.split(":"))])
        if key in _QUOTED:
            return key, parse(tree.value)
    return key, tree


def _split(text: str, mark: str) -> list[str]:
    """At each mark that is outside quotes and brackets. A comment may start anywhere outside quotes."""

    def places() -> Iterator[int]:
        depth = 0
        for token in _TOKEN.finditer(text):
            depth += (token[0] in ("(", "[")) - (token[0] in (")", "]"))
            if token[0] == mark and (depth <= 0 or mark == "#"):
                yield token.start()

    stops = [*places(), len(text)]
    return [text[start + len(mark) : stop] for start, stop in zip([-len(mark), *stops], stops, strict=False)]
