"""The statements that change shapes: stack, reshape, slice, pad, unequal parts and interleave.

An attribute names each of them. A bare word could not: `a -> b, stack, axis=0` is a split in two.
"""

import re

from shardcheck.contract.limits import MAX_RANK
from shardcheck.statements.steps import Form
from shardcheck.statements.syntax import Statement

_SPAN = re.compile(r"\s*([0-9]{1,18})\s*:\s*([0-9]{1,18})\s*", re.ASCII)
_NUMBER = r"\s*(?:-1|[0-9]{1,18})\s*"
_LIST = re.compile(rf"\s*\[(?:{_NUMBER}(?:,{_NUMBER})*|\s*)\]\s*", re.ASCII)


def shaping_form(statement: Statement, left: int, right: int, reverse: bool) -> Form | None:
    """None for any other statement. Raises `Refusal`."""
    key = next((key for key in statement.attributes if key in _FORMS), None)
    if key is None:
        return None
    form, most_left, most_right = _FORMS[key]
    if left > (most_left or left) or right > (most_right or right) or min(left, right) > 1:
        raise statement.refusal(f"{key} cannot go from {left} to {right} names")
    if left == right == 1 and "_" in (statement.left[0].text, statement.right[0].text):
        statement.allow("adding or removing a tensor", (), ())
    return form(statement, key, left, right, reverse)


def _stack(statement: Statement, key: str, left: int, right: int, reverse: bool) -> Form:
    statement.allow(key, (key, "count", "first"), ())
    names = max(left, right)
    if statement.integer("count", names) != names:
        message = f"count={statement.integer('count')}, but there are {names} names"
        raise statement.refusal(message, statement.attributes["count"].column)
    return "stack" if (key == "stack") != reverse else "unstack", {"axis": statement.integer(key)}


def _reshape(statement: Statement, key: str, left: int, right: int, reverse: bool) -> Form:
    keys = ("shape",) if key == "shape" else ("src_shape", "dst_shape")
    statement.allow("a reshape", keys, keys)
    if key == "shape" and reverse:
        message = "a plain shape cannot be reversed; write src_shape and dst_shape"
        raise statement.refusal(message, statement.attributes[key].column)
    shapes = [_numbers(statement, each, least=-1) for each in keys]
    for each, shape in zip(keys, shapes, strict=True):
        if len(shape) > MAX_RANK or shape.count(-1) > 1 or (-1 in shape and 0 in shape):
            message = f"{each} has at most {MAX_RANK} extents, and -1 at most once and not beside 0"
            raise statement.refusal(message, statement.attributes[each].column)
    return "reshape", {"shape": shapes[0 if reverse else -1]}


def _span(statement: Statement, key: str, left: int, right: int, reverse: bool) -> Form:
    pads = (key == "pad") != reverse
    required = ("axis", "size") if pads or key == "pad" else ("axis",)
    statement.allow(f"{key} in reverse" if reverse else key, (key, "axis", "size"), required)
    text, column = statement.attributes[key]
    if not (found := _SPAN.fullmatch(text)):
        raise statement.refusal(f"{key} must be a start and a stop, such as '0:100', not {text!r}", column)
    start, stop = map(int, found.groups())
    if not start <= stop <= statement.integer("size", stop):
        raise statement.refusal(f"{key}={text!r} needs start <= stop <= size", column)
    size = {"size": statement.integer("size")} if "size" in statement.attributes else {}
    return "pad" if pads else "slice", {
        "axis": statement.integer("axis"),
        "start": start,
        "stop": stop,
        **size,
    }


def _parts(statement: Statement, key: str, left: int, right: int, reverse: bool) -> Form:
    statement.allow(f"a statement with {key}", (key, "axis"), ("axis",))
    text, column = statement.attributes[key]
    names, joins = max(left, right), (left > 1) != reverse
    if key == "interleave" and text.isascii() and text.isdigit() and len(text) <= 18 and int(text):
        sizes = (int(text),) * names
    else:
        sizes = _numbers(statement, key, least=int(key == "interleave"))
    if len(sizes) != names:
        raise statement.refusal(f"{key} has {len(sizes)} numbers, for {names} names", column)
    fields = {"axis": statement.integer("axis"), "sizes": sizes}
    if key == "sizes":
        return "concat" if joins else "split", fields
    return "interleave" if joins else "deinterleave", fields


def _numbers(statement: Statement, key: str, least: int) -> tuple[int, ...]:
    text, column = statement.attributes[key]
    if _LIST.fullmatch(text):
        numbers = tuple(map(int, re.findall("-?[0-9]+", text)))
        if min(numbers, default=least) >= least:
            return numbers
    raise statement.refusal(
        f"{key} must be a list such as '[4, 2]', of {least} or more, not {text!r}", column
    )


# With the most names that each side may have.
_FORMS = {
    "stack": (_stack, None, 1),
    "unstack": (_stack, 1, None),
    "shape": (_reshape, 1, 1),
    "src_shape": (_reshape, 1, 1),
    "dst_shape": (_reshape, 1, 1),
    "slice": (_span, 1, 1),
    "pad": (_span, 1, 1),
    "sizes": (_parts, None, None),
    "interleave": (_parts, None, None),
}
