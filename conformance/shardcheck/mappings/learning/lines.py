"""Several probes' steps as one, in which layers are placeholders and sizes are still to be explained."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from shardcheck.mappings.learning.fitting import Node, Unfit
from shardcheck.mappings.learning.observing import Observation
from shardcheck.mappings.learning.origins import without_numbers
from shardcheck.mappings.names import PLACEHOLDERS
from shardcheck.mappings.ranks import Cuts

# At some sizes these steps change nothing, and so are not seen.
_GROWING = ("repeat", "pad")


class Place(NamedTuple):
    probe: int
    # Of the layer and the expert.
    numbers: tuple[int, ...]


class Output(NamedTuple):
    """A kind of tensor in the answers."""

    # Its `Node`, without sizes, and with patterns for names.
    step: Node
    name: str
    cuts: Cuts
    # The ranks that have it, if it is of no layer. With an MTP layer, the last stage has the embedding too.
    holders: tuple[int, ...]
    # Tells copies apart whose names differ only in their numbers.
    copy: int


class Sighting(NamedTuple):
    name: str
    holders: tuple[int, ...]
    dtype: str


class Steps:
    def __init__(self, observations: Sequence[Observation]) -> None:
        self.observations = observations
        # Where each step was seen, and with which sizes.
        self.seen: dict[Node, dict[Place, tuple[float, ...]]] = defaultdict(dict)
        self.outputs: dict[Output, dict[Place, Sighting]] = defaultdict(dict)
        # Where each pattern has a tensor of the model that is not left out.
        self.sources: dict[str, set[Place]] = defaultdict(set)
        growing = (
            _as_step(node, observation)
            for observation in observations
            for target in observation.targets
            for node in target.node.walk()
            if node.op in _GROWING
        )
        self._grown = {step.of[0]: step for step in growing}
        for probe, observation in enumerate(observations):
            for name in observation.sources.keys() - {*observation.left_out}:
                self.sources[observation.sources[name].pattern].add(
                    Place(probe, observation.sources[name].numbers)
                )
            copies = Counter[object]()
            for name, node, cuts, holders, dtype in sorted(
                observation.targets, key=lambda each: numbers_in(each.name)
            ):
                step, place = self._enter(node, probe)
                copies[kind := (step, without_numbers(name), place)] += 1
                output = Output(step, kind[1], cuts, () if place.numbers else holders, copies[kind])
                self.outputs[output][place] = Sighting(name, holders, dtype)

    def _enter(self, node: Node, probe: int) -> tuple[Node, Place]:
        """What one probe repeats or pads is so in all. Where that changes nothing, it has no sizes."""
        step, place = self._enter_as_it_is(node, probe)
        if step in self._grown:
            step = self._grown[step]
            self.seen[step].setdefault(place, ())
        return step, place

    def _enter_as_it_is(self, node: Node, probe: int) -> tuple[Node, Place]:
        sizes = node.sizes
        if node.op == "source":
            pattern, numbers = self.observations[probe].sources[node.fixed[0]]
            step = Node("source", (), (pattern,))
        else:
            enter = self._enter_as_it_is if node.op in _GROWING else self._enter
            of, places = zip(*(enter(each, probe) for each in node.of), strict=True)
            step, numbers = Node(node.op, of, node.fixed), places[0].numbers
            if len({*places}) > 1:
                if len({*of}) > 1 or [p.numbers for p in places] != [
                    (*numbers[:-1], n) for n in range(len(of))
                ]:
                    raise Unfit(
                        "it joins tensors of different layers or experts, and not all of them in order"
                    )
                step, numbers = step._replace(of=of[:1]), numbers[:-1]
            elif node.op == "counted":
                sizes, numbers = sizes[:1], (*numbers, int(sizes[1]))
        if len(numbers) > len(PLACEHOLDERS):
            raise Unfit("it cuts each expert into many parts")
        if self.seen[step].setdefault(place := Place(probe, numbers), sizes) != sizes:
            raise Unfit("it takes several slices of one tensor that do not tile it")
        return step, place


def _as_step(node: Node, observation: Observation) -> Node:
    fixed = (observation.sources[node.fixed[0]].pattern,) if node.op == "source" else node.fixed
    return Node(node.op, tuple(dict.fromkeys(_as_step(each, observation) for each in node.of)), fixed)


def numbers_in(name: str) -> list[int]:
    return [*map(int, re.findall("[0-9]+", name))]


def first_source(step: Node) -> str:
    return first_source(step.of[0]) if step.of else str(step.fixed[0])
