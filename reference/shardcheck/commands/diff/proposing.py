"""The few statements that lead from one checkpoint to another that has its tensors under other names."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from shardcheck.commands.diff.operands import Operand
from shardcheck.commands.diff.pairing import Made, Pairer
from shardcheck.contract.errors import Refusal
from shardcheck.layouts.grouping import grouped
from shardcheck.mappings.learning.numbering import Numbered, numbered
from shardcheck.mappings.names import PLACEHOLDERS
from shardcheck.statements import Sharded, expand
from shardcheck.statements.syntax import TRANSPOSE
from shardcheck.tensors import views

_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_.]*")


class _Statement(NamedTuple):
    left: tuple[str, ...]
    right: tuple[str, ...]
    attributes: str = ""

    def __str__(self) -> str:
        return f"{', '.join(self.left)} -> {', '.join(self.right)}{self.attributes}"


def proposed(a: Operand, b: Operand, result: Mapping[str, Any]) -> dict[str, Any]:
    """The `statements` of schemas/diff.schema.json, if the tensors of one side are in the other."""
    if not (a.parts and b.parts and a.parts.main and b.parts.main):
        return {}
    ours, theirs = (
        {name: each for name, each in side.wholes.items() if name in main.tensors and _NAME.fullmatch(name)}
        for side, main in ((a, a.parts.main), (b, b.parts.main))
    )
    kept = (ours.keys() & theirs) - result["different"].keys()
    renamed = {hint["b"]: [hint["a"]] for hint in result["hints"] if hint["kinds"] == ["rename"]}
    forwards = Pairer(ours, kept, changes=True)
    joins = [forwards.made(name, theirs[name], renamed.get(name, ())) for name in theirs if name not in kept]
    # To bind a name of A's to other tensors would hide it from later statements.
    found = [
        each
        for each in joins
        if each and (each.name not in ours or [each.name] == [*views.names_in(each.view)])
    ]
    read, made = {name for each in found for name in views.names_in(each.view)}, {each.name for each in found}
    backwards = Pairer(
        {n: each for n, each in theirs.items() if n not in ours and n not in made}, (), changes=False
    )
    splits = [*filter(None, (backwards.made(n, ours[n]) for n in ours if n not in theirs and n not in read))]
    if not (found or splits):
        return {}
    statements = [each for one in found for each in _joining(one)] + [*map(_splitting, splits)]
    statements += [_Statement((name,), (name,)) for name in sorted(read & kept)]
    made |= {name for each in splits for name in views.names_in(each.view)}
    lines = _folded([*dict.fromkeys(statements)], {name: Sharded(*each.info) for name, each in ours.items()})
    unexplained = [name for name in (*result["extra"], *result["different"]) if name not in made]
    return {"statements": {"lines": lines, "unexplained": unexplained}}


def _joining(made: Made) -> Iterator[_Statement]:
    names = [views.first_name(part) for part in made.parts]
    left = tuple(
        name + TRANSPOSE * isinstance(part, views.Permute)
        for name, part in zip(names, made.parts, strict=True)
    )
    casts = [name for name, part in zip(names, made.parts, strict=True) if _is_cast(part)]
    dtype = f", dtype={made.parts[0].dtype!r}"
    if len(left) == 1 and not made.is_stack:
        yield _Statement(left, (made.name,), dtype * bool(casts))
        return
    yield from (_Statement((name,), (name,), dtype) for name in casts)
    yield _Statement(left, (made.name,), f", {'stack' if made.is_stack else 'axis'}={made.axis}")


def _is_cast(view: views.View) -> bool:
    return isinstance(view, views.Cast) or any(map(_is_cast, views.operands_of(view)))


def _splitting(made: Made) -> _Statement:
    sizes = [] if made.is_stack else [part.shape[made.axis] for part in made.parts]
    attributes = f", {'unstack' if made.is_stack else 'axis'}={made.axis}" + f", sizes='{sizes}'" * (
        len({*sizes}) > 1
    )
    return _Statement((made.name,), tuple(map(views.first_name, made.parts)), attributes)


def _folded(statements: Sequence[_Statement], sources: Mapping[str, Sharded]) -> list[str]:
    """With placeholders, wherever those expand to the very same steps."""
    targets = {name for each in statements for name in each.right} - sources.keys()
    names = numbered(targets, ()) | numbered(sources, (2,))
    lines = []
    for alike in grouped(statements, lambda each: _general(each, names)):
        general, plain = str(_general(alike[0], names)), [*map(str, alike)]
        with suppress(Refusal):
            if _steps([general], sources) == _steps(plain, sources):
                plain = [general]
        lines += plain
    return lines


def _general(statement: _Statement, names: Mapping[str, Numbered]) -> _Statement:
    own = names[statement.left[0].removesuffix(TRANSPOSE)].numbers

    def pattern(name: str) -> str:
        plain = name.removesuffix(TRANSPOSE)
        text = names[plain].pattern
        # As in `block_3.w`, which has no list of modules.
        for number, placeholder in zip(own, PLACEHOLDERS, strict=False) if "$" not in text else ():
            text = re.sub(rf"(?<=[._]){number}(?![^._])", f"${placeholder}", text, count=1)
        return text + name[len(plain) :]

    left, right = (tuple(dict.fromkeys(map(pattern, side))) for side in statement[:2])
    return _Statement(left, right, statement.attributes)


def _steps(lines: Sequence[str], sources: Mapping[str, Sharded]) -> Collection[object]:
    return {(step.op, step.inputs, step.outputs) for step in expand(lines, sources).steps}
