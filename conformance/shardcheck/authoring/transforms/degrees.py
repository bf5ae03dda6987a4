"""The TP degree of a fused tensor: walk the steps to a table, and count its shards there."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from shardcheck.contract.errors import Refusal
from shardcheck.layouts.layout import Layout
from shardcheck.statements import Sharded, Step
from shardcheck.statements.steps import TRANSPOSED
from shardcheck.statements.tables import STATE_SUFFIXES, cuts_in_layout
from shardcheck.tensors.boxes import Box


@dataclass
class Degrees:
    # Without `add` and `remove`.
    steps: Sequence[Step]
    sources: Mapping[str, Sharded]
    target_names: Collection[str]
    # The target table, or the layout that is going to make it.
    targets: Mapping[str, Sharded] | Layout
    open_points: set[str]

    def of_input(self, position: int, axis: int, rank: int) -> int:
        if stated := self.steps[position].source_degree:
            return stated
        way = [self.steps[position].inputs[0]]
        for step in reversed(self.steps[:position]):
            if way[-1] in step.outputs:
                _check_passable(way, step, len(step.inputs))
                way.append(step.inputs[0])
                axis = _order(step, rank)[axis]
        _check_no_rebinding(way, self.sources)
        return self._count(self.sources, way[-1], axis)

    def of_output(self, position: int, axis: int, rank: int) -> int:
        if stated := self.steps[position].target_degree:
            return stated
        way = [self.steps[position].outputs[0]]
        while True:
            later = range(position + 1, len(self.steps))
            rebinding = next((n for n in later if way[-1] in self.steps[n].outputs), len(self.steps))
            readers = [n for n in later if n <= rebinding and way[-1] in self.steps[n].inputs]
            arrived = way[-1] in self.target_names and rebinding == len(self.steps)
            if arrived or not readers:
                break
            position = readers[0]
            _check_passable(way, self.steps[position], len(readers) * len(self.steps[position].outputs))
            way.append(self.steps[position].outputs[0])
            axis = _order(self.steps[position], rank).index(axis)
        _check_no_rebinding(way, self.target_names)
        if not arrived:
            return 1
        if isinstance(self.targets, Layout):
            return cuts_in_layout(self.targets, way[-1], axis, rank)
        return self._count(self.targets, way[-1], axis)

    def _count(self, table: Mapping[str, Sharded], name: str, axis: int) -> int:
        counts = set()
        for key in (name + suffix for suffix in ("", *STATE_SUFFIXES)):
            if key in table and axis < len(table[key].shape):
                shape, _, shards = table[key]
                count = max(len({box.offset[axis] for box in shards if box.size}), 1)
                counts.add(count)
                if shards and set(shards) != _even_tiling(shape, axis, count):
                    self.open_points.add(f"the shards of {key!r} are not an even tiling of its fused axis")
        if len(counts) > 1:
            raise Refusal(f"{name!r} and its optimizer state differ in TP degree", "invalid_statement")
        return max(counts, default=1)


def _even_tiling(shape: tuple[int, ...], axis: int, count: int) -> set[Box]:
    extent = tuple(size // count if n == axis else size for n, size in enumerate(shape))
    return {
        Box(tuple(index * extent[axis] if n == axis else 0 for n in range(len(shape))), extent)
        for index in range(count)
    }


def _order(step: Step, rank: int) -> Sequence[int]:
    if step.permutation == ():
        return range(rank)[::-1]
    return step.permutation if step.permutation and len(step.permutation) == rank else range(rank)


def _check_passable(way: Sequence[str], step: Step, branches: int) -> None:
    if step.hides_degrees:
        raise Refusal(f"{way[0]!r} has no TP degree past a {step.op}; state it", "invalid_statement")
    if branches > 1:
        raise Refusal(f"{way[0]!r} has no one TP degree: its way forks at {way[-1]!r}", "invalid_statement")


def _check_no_rebinding(way: Sequence[str], keys: Collection[str]) -> None:
    for name in way[:-1]:
        if way[:-1].count(name) > 1 and name not in keys and not name.endswith(TRANSPOSED):
            raise Refusal(f"{way[0]!r} has no one TP degree: {name!r} is bound twice", "invalid_statement")
