"""The textual macros: placeholders, ranges, `*` and `^T`; and reverse mode."""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence

from shardcheck.statements.forms import form_of
from shardcheck.statements.keys import PLACEHOLDER, Keys, nearest
from shardcheck.statements.stacking import KnownExtents, stacks, with_star
from shardcheck.statements.steps import TRANSPOSED, Form, Program, Step
from shardcheck.statements.syntax import Name, Statement, parse_statement

# In a whole program once expanded. A model of 100 layers with 1,000 experts each needs about a quarter.
MAX_NAMES = 2_000_000

_OFFSET = "$LAYER_ID_OFFSET"
_OUTERMOST_FIRST = (_OFFSET, "$EXPERT_ID", "$LAYER_ID")


def expand(
    statements: Sequence[str],
    source_keys: Iterable[str],
    target_keys: Iterable[str] | None = None,
    reverse: bool = False,
) -> Program:
    """Without `target_keys`, a `*` that stands for targets is refused. Raises `Refusal`.

    An unstack counts its outputs by the shapes of `source_keys`, if that maps to things that have one.
    """
    parsed = tuple(with_star(parse_statement(text, index)) for index, text in enumerate(statements))
    expander = _Expander(source_keys, None if target_keys is None else Keys(target_keys), reverse)
    if any(map(stacks, parsed)):
        return Program(parsed, tuple(expander.in_running_order(parsed)), reverse)
    # Sizing every statement first makes the refusal of a huge program quick.
    ids = [expander.size_up(statement) for statement in parsed]
    steps = [step for index, each in enumerate(parsed) for step in expander.steps(each, index, ids[index])]
    return Program(parsed, tuple(reversed(steps) if reverse else steps), reverse)


class _Expander:
    def __init__(self, sources: Iterable[str], targets: Keys | None, reverse: bool) -> None:
        self.sources, self.targets, self.reverse = Keys(sources), targets, reverse
        self.extents = KnownExtents(sources)
        self.names = 0

    def in_running_order(self, statements: Sequence[Statement]) -> Iterator[Step]:
        """Each statement also matches the names that are bound by the time it runs."""
        direction = -1 if self.reverse else 1
        for index, statement in list(enumerate(statements))[::direction]:
            steps = list(self.steps(statement, index, self.size_up(statement)))[::direction]
            for step in steps:
                self.extents.note(step)
            self.sources.add(name for step in steps if step.inputs for name in step.outputs)
            yield from steps

    def size_up(self, statement: Statement) -> dict[str, list[int]]:
        """Counts its names against the limit, and returns the values of its placeholders."""
        ids = self._ids(statement)
        names = sum(len(name.numbers or [name]) for name in statement.left + statement.right)
        self._count(statement, names * math.prod(map(len, ids.values())))
        return ids

    def steps(self, statement: Statement, index: int, ids: dict[str, list[int]]) -> Iterator[Step]:
        forms: dict[tuple[int, int], Form] = {}
        for numbers in itertools.product(*ids.values()):
            on_left = [(each, str(number)) for each, number in zip(ids, numbers, strict=True)]
            on_right = [(each, str(int(text) - 1) if each == _OFFSET else text) for each, text in on_left]
            count = self._unstacked(statement, on_right if self.reverse else on_left)
            left: list[str] = []
            for name in statement.left:
                found = self._names(statement, name, on_left, not self.reverse, count)
                for plain in found if name.transposed else ():
                    yield self._step(("permute", {"permutation": ()}), [plain], [plain + TRANSPOSED], index)
                left += [plain + TRANSPOSED for plain in found] if name.transposed else found
            right: list[str] = []
            for name in statement.right:
                right += self._names(statement, name, on_right, self.reverse, count)
            counts = len(left), len(right)
            if counts not in forms:
                forms[counts] = form_of(statement, *counts, self.reverse)
            yield self._step(forms[counts], left, right, index)

    def _step(self, form: Form, left: list[str], right: list[str], index: int) -> Step:
        op, fields = form
        inputs, outputs = (right, left) if self.reverse else (left, right)
        return Step(
            op,
            () if op == "add" else tuple(inputs),
            () if op == "remove" else tuple(outputs),
            index,
            **fields,
        )

    def _ids(self, statement: Statement) -> dict[str, list[int]]:
        names = statement.left + statement.right
        used = {each for name in names for each in PLACEHOLDER.findall(name.text)}
        for name in names:
            if lacking := used - set(PLACEHOLDER.findall(name.text)):
                message = f"{name.text!r} lacks {min(lacking)}; every name must have it if one does"
                raise statement.refusal(message, name.column)
        if not used:
            return {}
        first = (statement.right if self.reverse else statement.left)[0]
        ids = self.sources.ids(f"{first.text}_{first.numbers[0]}" if first.numbers else first.text)
        if not ids:
            hint = nearest(PLACEHOLDER.sub("0", first.text), self.sources.names)
            raise statement.refusal(f"{first.text!r} matches no source{hint}", first.column)
        if _OFFSET in ids and self.reverse:
            ids[_OFFSET] = [number + 1 for number in ids[_OFFSET]]
        if 0 in ids.get(_OFFSET, ()):
            raise statement.refusal(f"{_OFFSET} matches layer 0, which has no layer before it", first.column)
        return {each: ids[each] for each in _OUTERMOST_FIRST if each in ids}

    def _unstacked(self, statement: Statement, values: list[tuple[str, str]]) -> int | None:
        """How many names the `*` of an unstack stands for."""
        key = "stack" if self.reverse else "unstack"
        if key not in statement.attributes:
            return None
        (whole, *_), parts = (statement.left, statement.right)[:: -1 if self.reverse else 1]
        if not any("*" in name.text for name in parts):
            return None
        text, axis = self._names(statement, whole, values, True, None)[0], statement.integer(key)
        known = self.extents.of(text)[:: -1 if whole.transposed else 1]
        count = statement.integer("count", (known[axis] or 0) if axis < len(known) else 0)
        if not count and text not in self.sources.names:
            message = f"{text!r} is neither a source nor bound earlier{nearest(text, self.sources.names)}"
            raise statement.refusal(message, whole.column)
        if not count:
            message = f"cannot tell how many parts axis {axis} of {text!r} has; if it has any, give count"
            raise statement.refusal(message, whole.column)
        return count

    def _names(
        self,
        statement: Statement,
        name: Name,
        values: list[tuple[str, str]],
        of_sources: bool,
        unstacked: int | None,
    ) -> list[str]:
        text = name.text
        for placeholder, value in values:
            text = text.replace(placeholder, value)
        if name.numbers:
            return [f"{text}_{number}" for number in name.numbers]
        if "*" not in text:
            return [text]
        if unstacked and not of_sources:
            self._count(statement, unstacked - 1)
            return _numbered(text, statement.integer("first"), unstacked)
        keys = self.sources if of_sources else self.targets
        if keys is None:
            message = f"{text!r} stands for targets, and there is no list of them; write the names or a range"
            raise statement.refusal(message, name.column)
        if not (found := keys.starred(text)):
            hint = nearest(text.replace("*", "0"), keys.names)
            message = f"{text!r} matches no {'source' if of_sources else 'target'}{hint}"
            raise statement.refusal(message, name.column)
        self._count(statement, len(found) - 1)
        if stacks(statement):
            _check_no_gap(statement, name, text, found)
        return found

    def _count(self, statement: Statement, names: int) -> None:
        self.names += names
        if self.names > MAX_NAMES:
            raise statement.refusal(
                f"the program expands to more than {MAX_NAMES} names", code="limit_exceeded"
            )


def _numbered(starred: str, first: int, count: int) -> list[str]:
    return [starred.replace("*", str(number)) for number in range(first, first + count)]


def _check_no_gap(statement: Statement, name: Name, starred: str, found: list[str]) -> None:
    """Otherwise a lost expert would move all later ones up."""
    for key, due in zip(found, _numbered(starred, statement.integer("first"), len(found)), strict=True):
        if key != due:
            message = f"expected {due!r} next, but found {key!r}: numbers run from `first` without a gap"
            raise statement.refusal(message, name.column)
