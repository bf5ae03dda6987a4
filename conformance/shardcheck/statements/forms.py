"""Which step a statement is, given how many names its sides have."""

import re
from typing import Any

from shardcheck.contract.text import suggestion
from shardcheck.statements.shaping import shaping_form
from shardcheck.statements.steps import Form
from shardcheck.statements.syntax import MACROS, Statement
from shardcheck.tensors.dtypes import FLOATS, NUMPY

_HEADS = ("num_heads", "num_key_value_groups")
_PERMUTATION = re.compile(r"\s*\[\s*(?:[0-9]{1,9}\s*(?:,\s*[0-9]{1,9}\s*)*)?\]\s*", re.ASCII)


def form_of(statement: Statement, left: int, right: int, reverse: bool) -> Form:
    """Raises `Refusal`."""
    if statement.macro:
        return _fused(statement, statement.macro, left, right, reverse)
    if form := shaping_form(statement, left, right, reverse):
        return form
    if left == right == 1:
        return _one_to_one(statement, reverse)
    _check_for_misspelt_macro(statement)
    if left > 1 and right > 1:
        raise statement.refusal("only one side may have several names", statement.right[0].column)
    statement.allow("a concat" if left > 1 else "a split", ("axis",), ("axis",))
    return "concat" if (left > 1) != reverse else "split", {"axis": int(statement.attributes["axis"].value)}


def _one_to_one(statement: Statement, reverse: bool) -> Form:
    keys = tuple(statement.attributes)
    if "_" in (statement.left[0].text, statement.right[0].text):
        statement.allow("adding or removing a tensor", (), ())
        return "remove" if (statement.right[0].text == "_") != reverse else "add", {}
    if keys in ((), ("axis",)):
        return "rename", {}
    if keys == ("permute",):
        return "permute", {"permutation": _permutation(statement, reverse)}
    if keys == ("dtype",) and reverse:
        message = "a plain dtype cannot be reversed; write src_dtype and dst_dtype"
        raise statement.refusal(message, statement.attributes["dtype"].column)
    if keys in (("dtype",), ("src_dtype", "dst_dtype")):
        wanted = keys[0 if reverse else -1]
        for key in keys:
            _check_dtype(statement, key, FLOATS if key == wanted else tuple(NUMPY))
        return "cast", {"dtype": statement.attributes[wanted].value}
    choices = "one of axis, permute and dtype, or src_dtype and then dst_dtype"
    message = f"a statement from one name to one takes {choices}; this has {', '.join(keys)}"
    raise statement.refusal(message, statement.attributes[keys[-1]].column)


def _permutation(statement: Statement, reverse: bool) -> tuple[int, ...]:
    text, column = statement.attributes["permute"]
    if not _PERMUTATION.fullmatch(text):
        raise statement.refusal(f"permute must be a list of axes such as '[1, 0]', not {text!r}", column)
    axes = [int(axis) for axis in re.findall("[0-9]+", text)]
    if sorted(axes) != list(range(len(axes))):
        raise statement.refusal(
            f"permute={text!r} must name each axis from 0 to {len(axes) - 1} once", column
        )
    return tuple(sorted(range(len(axes)), key=axes.__getitem__) if reverse else axes)


def _check_dtype(statement: Statement, key: str, known: tuple[str, ...]) -> None:
    dtype, column = statement.attributes[key]
    if dtype not in known:
        raise statement.refusal(f"{key} is {dtype!r}, but must be one of {', '.join(known)}", column)


def _fused(statement: Statement, macro: Any, left: int, right: int, reverse: bool) -> Form:
    parts, heads = (2, ()) if macro == "fused_ffn" else (3, _HEADS)
    forms = [(parts, 1), (1, parts)] + [(1, 1)] * (macro != "fused_qkv")
    if (left, right) not in forms:
        allowed = " or ".join(f"{a} to {b}" for a, b in forms)
        raise statement.refusal(f"{macro} goes from {allowed} names, not from {left} to {right}")
    degrees = () if macro == "fused_qkv" else ("src_tp",) * (left == 1) + ("dst_tp",) * (right == 1)
    has_degree = not statement.attributes.keys().isdisjoint(("src_tp", "dst_tp"))
    statement.allow(
        f"{macro} from {left} to {right} names" if has_degree else macro, ("axis", *heads, *degrees), heads
    )
    fields = {"axis": 1} | {key: statement.integer(key) for key in statement.attributes}
    for key in (key for key in degrees if key in fields):
        if not fields[key]:
            raise statement.refusal(f"{key} must be 1 or more", statement.attributes[key].column)
        fields["source_degree" if (key == "src_tp") != reverse else "target_degree"] = fields.pop(key)
    if heads:
        count, groups = (fields[key] for key in _HEADS)
        if not count or not groups or count % groups:
            message = f"num_heads={count} must be a positive multiple of num_key_value_groups={groups}"
            raise statement.refusal(message, statement.attributes["num_heads"].column)
    return macro, fields


def _check_for_misspelt_macro(statement: Statement) -> None:
    """Otherwise it passes for one more name, and the message would be about something else."""
    last = statement.right[-1]
    is_valid_split = len(statement.left) == 1 and tuple(statement.attributes) == ("axis",)
    if len(statement.right) > 1 and last.text.startswith("fuse") and not is_valid_split:
        raise statement.refusal(f"unknown macro {last.text!r}{suggestion(last.text, MACROS)}", last.column)
