"""What expansion must know to number the layers or experts of a stacked tensor."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

from shardcheck.statements.keys import PLACEHOLDER
from shardcheck.statements.steps import Step
from shardcheck.statements.syntax import Statement
from shardcheck.statements.tables import STATE_SUFFIXES

# None for an extent that only running the program tells.
Extents = tuple[int | None, ...]


def stacks(statement: Statement) -> bool:
    return "stack" in statement.attributes or "unstack" in statement.attributes


def with_star(statement: Statement) -> Statement:
    """A placeholder that only the unstacked side has counts along the axis, which is what `*` does."""
    many, one = statement.left, statement.right
    if "unstack" in statement.attributes:
        many, one = one, many
    own = set(PLACEHOLDER.findall(many[0].text)) - set(PLACEHOLDER.findall(one[0].text))
    if not stacks(statement) or len(many) > 1 or not own:
        return statement
    (name,) = many
    text = PLACEHOLDER.sub(lambda found: "*" if found[0] in own else found[0], name.text)
    if text.count("*") > 1 or name.numbers or "$LAYER_ID_OFFSET" in own:
        message = f"only one $LAYER_ID, $EXPERT_ID or * of {name.text!r} can count along the axis"
        raise statement.refusal(message, name.column)
    starred = (name._replace(text=text),)
    return replace(statement, left=starred) if many is statement.left else replace(statement, right=starred)


class KnownExtents:
    """The extents that steps leave alone. It checks nothing: that is for whoever runs them."""

    def __init__(self, sources: Iterable[str]) -> None:
        self._sources = sources if isinstance(sources, Mapping) else {}
        self._bound: dict[str, Extents] = {}

    def of(self, name: str) -> Extents:
        if name in self._bound:
            return self._bound[name]
        keys = (name + suffix for suffix in ("", *STATE_SUFFIXES))
        return next((tuple(self._sources[key].shape) for key in keys if key in self._sources), ())

    def note(self, step: Step) -> None:
        if step.inputs:
            self._bound.update(dict.fromkeys(step.outputs, _after(step, self.of(step.inputs[0]))))


def _after(step: Step, known: Extents) -> Extents:
    if step.shape is not None:
        return tuple(None if size < 0 else size for size in step.shape)
    if step.permutation:
        return tuple(known[axis] for axis in step.permutation if axis < len(known))
    if step.axis is None:
        return known[::-1] if step.op == "permute" else known
    head, tail = known[: step.axis], known[step.axis :]
    if step.op == "stack":
        return (*head, len(step.inputs), *tail)
    if step.op == "unstack":
        return (*head, *tail[1:])
    sliced = (step.stop or 0) - (step.start or 0) if step.op == "slice" else None
    return (*head, sliced, *tail[1:])
