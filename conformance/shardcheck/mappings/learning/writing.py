"""The text of a mapping, from the steps that the probes showed."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from shardcheck.layouts.grouping import grouped
from shardcheck.mappings.files import DERIVED, EVERYTHING_UNDER, NOTHING, PLAIN_NAME
from shardcheck.mappings.learning.explaining import Explainer
from shardcheck.mappings.learning.fitting import Node, Unfit
from shardcheck.mappings.learning.lines import Output, Place, Steps, first_source, numbers_in
from shardcheck.mappings.learning.origins import without_numbers
from shardcheck.mappings.names import PLACEHOLDERS
from shardcheck.statements.syntax import TRANSPOSE
from shardcheck.tensors.functions import INEXACT

# With this many tensors that keep their names, they are not listed.
_LEAST_UNLISTED = 3


@dataclass
class _Line:
    left: list[str]
    right: list[str]
    attributes: list[str] = field(default_factory=list)
    conditions: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        condition = " if " + " and ".join(dict.fromkeys(self.conditions)) if self.conditions else ""
        return f"{', '.join(self.left)} -> {', '.join([*self.right, *self.attributes])}{condition}"


class Writer:
    """Raises `Unfit`. `casts` has each output's dtype as the mapping spells it, or None if it is kept."""

    def __init__(self, steps: Steps, explainer: Explainer, casts: Mapping[Output, str | None], widens: bool):
        self._steps, self._explain, self._casts, self._widens = steps, explainer, casts, widens
        usual = Counter(casts.values()).most_common(1)[0][0]
        self._dtype = None if None in casts.values() else usual
        self._readers = Counter(each for step in steps.seen for each in step.of)
        self._outputs = {some[0].step: some for some in grouped(steps.outputs, lambda output: output.step)}
        self.names = {output: _quoted(name) for output, name in explainer.names.items()}
        self._made: dict[Node, str] = {}
        self._lines: list[_Line] = []

    def lines(self) -> Iterator[str]:
        if (ranks := self._steps.observations[0].ranks) > 1:
            yield f"ranks {ranks}"
        if self._dtype:
            yield f"dtype {self._dtype}"
        yield from self._left_out()
        unlisted = [*filter(self._is_unchanged, self._steps.outputs)]
        unlisted = unlisted if len(unlisted) >= _LEAST_UNLISTED else []
        order = {pattern: n for n, pattern in enumerate(self._patterns_in_order())}
        for output in sorted(self._steps.outputs, key=lambda output: order[first_source(output.step)]):
            if output not in unlisted:
                self._write(output)
        yield from map(str, self._lines)
        yield from self._added()
        yield f"others {'kept' if unlisted else 'refused'}"

    def _patterns_in_order(self) -> list[str]:
        """The model's own, with each bias after its weight."""
        longest = sorted(
            self._steps.observations, key=lambda each: -len({p for p, _ in each.sources.values()})
        )
        return [*dict.fromkeys(pattern for each in longest for pattern, _ in each.sources.values())]

    def _is_unchanged(self, output: Output) -> bool:
        step = output.step
        if step.op != "source" or not self._is_sole(step) or self._ending(output):
            return False
        return step.fixed == (self.names[output],) and self._steps.seen[step].keys() == self._possible(step)

    def _is_sole(self, step: Node) -> bool:
        """Whether one output is all that wants it, so that its line can make that output."""
        outputs = self._outputs.get(step, [])
        if len(outputs) != 1 or self._readers[step]:
            return False
        return len(self._steps.outputs[outputs[0]]) == len(self._steps.seen[step])

    def _ending(self, output: Output) -> list[str]:
        dtype = self._casts[output]
        return [f"dtype={dtype}"] * (dtype != self._dtype) + [*self._deal(output)]

    def _deal(self, output: Output) -> Iterator[str]:
        if output.cuts:
            axes, counts = zip(*output.cuts, strict=True)
            holders = next(iter(self._steps.outputs[output].values())).holders
            yield f"shard={axes[0]}" if len(axes) == 1 else f"shard='{[*axes]}', shares='{[*counts]}'"
            yield from [f"shares={counts[0]}"] * (len(axes) == 1 and counts[0] < len(holders))
        if condition := self._explain.placings[output]:
            yield f"on='{condition}'"

    def _write(self, output: Output) -> None:
        if self._operand(output.step) != self.names[output] or self._is_written_inline(output.step):
            line = _Line([self._operand(output.step)], [self.names[output]], self._ending(output))
            self._add(line, output.step, self._steps.outputs[output], self._possible_after(output.step))

    def _is_written_inline(self, step: Node) -> bool:
        is_reversal = step.op == "permute" and step.fixed[0] == (1, 0)
        return step.op == "source" or (is_reversal and step.of[0].op != "permute")

    def _operand(self, step: Node) -> str:
        """Its name, once the lines that make it are written."""
        if self._is_written_inline(step):
            return _quoted(step.fixed[0]) if step.op == "source" else self._operand(step.of[0]) + TRANSPOSE
        if step not in self._made:
            self._make(step)
        return self._made[step]

    def _make(self, step: Node) -> None:
        parts, changes, move = [step], list[str](), step
        if step.op == "function":
            move, changes = step.of[0], self._function(step)
        elif step.op == "part":
            alike = (each for each in self._steps.seen if each.op == "part" and each.of == step.of)
            parts = sorted(
                (each for each in alike if each.fixed[:2] == step.fixed[:2]), key=lambda p: p.fixed
            )
        if move is not step and (
            self._is_written_inline(move) or move.op == "part" or self._readers[move] > 1
        ):
            line = _Line([self._operand(move)], [], changes)
            possible = self._possible_after(move)
        else:
            line = _Line([*map(self._operand, move.of)], [], [*self._attributes(move), *changes])
            possible = self._possible(move)
        endings = {(*self._ending(self._outputs[each][0]),) for each in parts if self._is_sole(each)}
        is_final = endings <= {()} or (len(endings) == 1 and all(map(self._is_sole, parts)))
        for part in parts:
            is_output = is_final and self._is_sole(part)
            self._made[part] = self.names[self._outputs[part][0]] if is_output else self._temporary(part)
        line.right = [self._made[part] for part in parts]
        ending = [*min(endings, default=())] * is_final
        if changes[:1] == ["dtype='float32'"] and self._dtype and is_final and self._is_sole(step):
            # With a dtype of its own, a line no longer gets the file's.
            ending = [f"dtype={self._casts[self._outputs[step][0]]}", *self._deal(self._outputs[step][0])]
        line.attributes += [each for each in ending if each not in changes]
        self._add(line, step, self._steps.seen[step], possible)

    def _function(self, step: Node) -> list[str]:
        (name,), constants = step.fixed, {place: sizes[0] for place, sizes in self._steps.seen[step].items()}
        text = f"function={name!r}" if name in INEXACT else f"{name}={self._explain.constant(constants)}"
        is_cast = any(self._casts[output] for output in self._steps.outputs if step in output.step.walk())
        return ["dtype='float32'"] * (self._widens and is_cast) + [text]

    def _attributes(self, step: Node) -> Iterator[str]:
        seen, explain = self._steps.seen[step], self._explain

        def column(index: int) -> dict[Place, float]:
            return {place: sizes[index] for place, sizes in seen.items() if sizes}

        def groups(index: int) -> list[str]:
            return [f"groups={count}"] if (count := explain.size(column(index))) != "1" else []

        if step.op == "reshape":
            yield f"shape={explain.sizes(seen)}"
        elif step.op == "permute":
            yield f"permute='{[*step.fixed[0]]}'"
        elif step.op == "stack":
            yield f"stack={step.fixed[0]}"
        elif step.op in ("part", "counted") and step.fixed[1]:
            yield f"unstack={step.fixed[0]}"
        else:
            yield f"axis={step.fixed[0]}"
        if step.op == "reorder":
            yield f"factors={explain.sizes(seen)}, permute='{[*step.fixed[1]]}'"
        elif step.op == "repeat":
            yield from groups(0)
            yield f"repeat={explain.repeats({place: (*sizes, 1, 1)[1] for place, sizes in seen.items()})}"
        elif step.op in ("slice", "pad"):
            yield f"{step.op}='{explain.size(column(0))}:{explain.size(column(1))}'"
            if step.op == "pad":
                yield f"size={explain.size(column(2), is_padded=True)}"
                yield from groups(3)
        elif step.op == "counted" and not step.fixed[1]:
            yield f"count={explain.size(column(0))}"
        elif step.op in ("concat", "part"):
            if any(len({*sizes[2:]}) > 1 for sizes in seen.values()):
                yield f"sizes={explain.sizes({place: sizes[2:] for place, sizes in seen.items()})}"
            if {*column(0).values()} != {1}:
                yield "interleave=1" if {*column(1).values()} == {1} else f"groups={explain.size(column(0))}"

    def _temporary(self, step: Node) -> str:
        words = [word for word in first_source(step).split(".") if "$" not in word and word != "weight"]
        stem = re.sub(r"\W", "_", "_".join(words[-2:] if words[-1:] == ["bias"] else words[-1:]))
        numbers = "".join(
            f".${each}" for each in PLACEHOLDERS[: len(next(iter(self._steps.seen[step])).numbers)]
        )
        taken = {*self._made.values(), *self.names.values(), *self._steps.sources}
        names = (f"{stem}_{letter * times}{numbers}" for times in range(1, 99) for letter in "abcdefghijk")
        return next(name for name in names if name not in taken)

    def _possible_after(self, step: Node) -> set[Place]:
        """Where a line that reads this step would apply."""
        while self._is_written_inline(step) and step.of:
            step = step.of[0]
        return self._steps.sources[step.fixed[0]] if step.op == "source" else {*self._steps.seen[step]}

    def _possible(self, step: Node) -> set[Place]:
        return self._possible_after(step.of[0] if step.of else step)

    def _add(self, line: _Line, step: Node, seen: Mapping[Place, object], possible: set[Place]) -> None:
        depth = min(len(place.numbers) for place in (*seen, *possible))
        places, possible = ({Place(p.probe, p.numbers[:depth]) for p in each} for each in (seen, possible))
        presence = self._explain.presence({place.probe for place in possible})
        if not self._is_in_every_layer(first_source(step)):
            presence = "present"
        try:
            line.conditions = [*filter(None, [presence, self._explain.condition(places, possible)])]
        except Unfit as unfit:
            raise Unfit(f"{line.right[0]}: {unfit}") from unfit
        self._lines.append(line)

    def _is_in_every_layer(self, pattern: str) -> bool:
        """If not, another config may have no layer of its kind."""
        start, sources = pattern.partition("$")[0], self._steps.sources
        own = {(place.probe, place.numbers[:1]) for place in sources[pattern]}
        probes = {probe for probe, _ in own}
        alike = (place for other in sources if other.partition("$")[0] == start for place in sources[other])
        return all((place.probe, place.numbers[:1]) in own for place in alike if place.probe in probes)

    def _left_out(self) -> Iterator[str]:
        dropped: dict[str, dict[Place, str]] = defaultdict(dict)
        for probe, observation in enumerate(self._steps.observations):
            kept = {
                start
                for name in observation.sources.keys() - {*observation.left_out}
                for start in _starts(name)
            }
            for name in observation.left_out:
                start = next((each for each in _starts(name) if each not in kept), "")
                is_module = sum(other.startswith(start) for other in observation.left_out) > 1
                if start and is_module and not numbers_in(start.rstrip("0123456789.")):
                    dropped[without_numbers(start)][Place(probe, ())] = start + EVERYTHING_UNDER
                else:
                    pattern, numbers = observation.sources[name]
                    dropped[pattern][Place(probe, numbers)] = name
        for pattern, seen in dropped.items():
            if pattern.endswith("."):
                yield f"{_quoted(self._explain.name(seen))} -> {NOTHING}"
            else:
                condition = self._explain.condition(seen, {*seen, *self._steps.sources.get(pattern, ())})
                yield str(_Line([_quoted(pattern)], [NOTHING], [], ["present", *filter(None, [condition])]))

    def _added(self) -> Iterator[str]:
        for start, kind in ((f"{NOTHING} -> ", "zeros"), (f"{DERIVED} ", "derived")):
            named = [
                (n, name) for n, each in enumerate(self._steps.observations) for name in getattr(each, kind)
            ]
            for some in grouped(named, lambda each: without_numbers(each[1])):
                if (condition := self._explain.presence({probe for probe, _ in some})) == "present":
                    raise Unfit(f"it adds {some[0][1]} only sometimes, and no key of the config says when")
                yield (
                    start
                    + _quoted(_starred([name for _, name in some]))
                    + f" if {condition}" * bool(condition)
                )


def _starred(names: Sequence[str]) -> str:
    columns = zip(*(re.split("([0-9]+)", name) for name in names), strict=True)
    variables = iter(("$LAYER_ID", "$EXPERT_ID"))
    return "".join(each[0] if len({*each}) == 1 else next(variables, "*") for each in columns)


def _starts(name: str) -> list[str]:
    return [name[: at + 1] for at, letter in enumerate(name) if letter == "."]


def _quoted(name: str) -> str:
    if not name.isprintable() or {"'", '"'} <= {*name}:
        raise Unfit(f"the name {name!r} cannot be written on a line")
    return name if PLAIN_NAME.fullmatch(name) else f'"{name}"' if "'" in name else f"'{name}'"
