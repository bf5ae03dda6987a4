"""Saying in a config's keys what the probes showed: sizes, numbers in names, and when a line applies."""

import math
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import cache
from itertools import combinations
from typing import Any

from shardcheck.contract.errors import Refusal
from shardcheck.layouts.grouping import grouped
from shardcheck.mappings.expressions import Keys, Scope, parse
from shardcheck.mappings.learning import formulas
from shardcheck.mappings.learning.fitting import Unfit
from shardcheck.mappings.learning.gathering import divisors
from shardcheck.mappings.learning.lines import Output, Place, Steps, first_source, numbers_in
from shardcheck.mappings.names import PLACEHOLDERS, filled
from shardcheck.models.configs import Config
from shardcheck.models.from_transformers.keys import Key, role, sections

# A key like these may be what a numeral in the mapping really stands for.
_SHAPES_TENSORS = re.compile("kernel|conv|expand|rotary|groups|patch|merge|shared|experts$|heads|dim|_size$")
_COUNTS_MTP = re.compile("nextn|mtp.*layers")
_parsed = cache(parse)


class Explainer:
    """Raises `Unfit`. `switches` are the keys besides sizes that the probes were to tell about."""

    def __init__(self, steps: Steps, switches: Sequence[str]) -> None:
        self._steps, self._switches = steps, switches
        self._configs = [Keys(each.config) for each in steps.observations]
        stated = [numbers_of(each.config) for each in steps.observations]
        self._stated = [*dict.fromkeys(key for each in stated for key in each)]
        shared = [key for key in stated[0] if all(key in each for each in stated)]
        self._fixed = {key: stated[0][key] for key in shared if len({each[key] for each in stated}) == 1}
        varied = [key for key in shared if key not in self._fixed]
        floats = [
            key
            for key, value in self._fixed.items()
            if (isinstance(value, float) and "scal" in key) or "mult" in key
        ]
        self._keys = [{key: each[key] for key in (*varied, *floats)} for each in stated]
        self._used: list[str] = []
        self._numberings: dict[tuple[str, ...], str] = {}
        self.names: dict[Output, str] = {}
        self.placings: dict[Output, str | None] = {}
        # Those in the most layers tell the most.
        for output, seen in sorted(steps.outputs.items(), key=lambda each: -_layers_in(each[1])):
            source = first_source(output.step)
            self.names[output] = self.name({place: each.name for place, each in seen.items()}, source)
            self.placings[output] = self.holders(
                {place: each.holders for place, each in seen.items()}, source
            )

    def size(self, seen: Mapping[Place, float], is_padded: bool = False) -> str:
        return self._kept(formulas.size_formula(self._samples(seen), is_padded), seen)

    def sizes(self, seen: Mapping[Place, Sequence[float]]) -> str:
        """As a list, in which the hardest one to say is -1."""
        if len({*map(len, seen.values())}) > 1:
            raise Unfit("a tensor has a number of parts that differs from one size to the next")
        columns = [dict(zip(seen, sizes, strict=True)) for sizes in zip(*seen.values(), strict=True)]
        found = [formulas.size_formula(self._samples(column)) for column in columns]
        costs = [
            (text is None, not str(text).isdigit(), str(text).count(" "), n) for n, text in enumerate(found)
        ]
        found[max(costs)[-1]] = "-1"
        return f"'[{', '.join(self._kept(*pair) for pair in zip(found, columns, strict=True))}]'"

    def constant(self, seen: Mapping[Place, float]) -> str:
        return self._kept(formulas.constant_formula(self._samples(seen)), seen)

    def repeats(self, seen: Mapping[Place, float]) -> str:
        return self._kept(formulas.repeat_formula(self._samples(seen)), seen)

    def name(self, seen: Mapping[Place, str], source: str = "") -> str:
        """With a placeholder or a formula for each number that is not always the same."""
        parts = re.split("([0-9]+)", next(iter(seen.values())))
        for at in range(1, len(parts), 2):
            numbers = {place: numbers_in(name)[at // 2] for place, name in seen.items()}
            text = self._kept(self._number(numbers, source, *parts[:at:2]), numbers)
            parts[at] = (
                f"${text}" if text in PLACEHOLDERS else parts[at] if text.isdigit() else f"${{{text}}}"
            )
        for index, counter in enumerate(PLACEHOLDERS[: len(next(iter(seen)).numbers)]):
            if counter not in "".join(parts):
                self._count_in(parts, counter, {place: place.numbers[index] for place in seen})
        return "".join(parts)

    def _count_in(self, parts: list[str], counter: str, counted: Mapping[Place, int]) -> None:
        """In a model with one layer of its kind, such as an MTP layer, a name's number never changes."""
        first = formulas.size_formula(self._samples(counted))
        if first and first.isdigit() and first in parts[1::2]:
            parts[parts.index(first)] = f"${counter}"
        elif first and "0" in parts[1::2]:
            at = len(parts) - 1 - parts[::-1].index("0")
            parts[at] = f"${{{counter} - {first if first.isidentifier() else f'({first})'}}}"

    def holders(self, seen: Mapping[Place, Collection[int]], source: str) -> str | None:
        """The condition that just these ranks meet, as a place on each axis of a mesh. None if all do."""
        ranks = self._steps.observations[0].ranks
        terms: dict[range, str] = {}
        for size in divisors(ranks)[:0:-1]:
            for step in divisors(ranks // size):
                if any(step < taken.stop and taken.start < step * size for taken in terms):
                    continue
                found = {place: {rank // step % size for rank in held} for place, held in seen.items()}
                axis = "RANK" + f" // {step}" * (step > 1) + f" % {size}" * (step * size < ranks)
                if all(len(each) == 1 for each in found.values()):
                    numbers = {place: min(each) for place, each in found.items()}
                    if text := self._number(numbers, source, axis):
                        terms[range(step, step * size)] = f"{axis} == {self._kept(text, numbers)}"
        if {*map(len, seen.values())} != {ranks // math.prod(each.stop // each.start for each in terms)}:
            raise Unfit(f"no arithmetic on the config's keys says which ranks have {source}")
        return " and ".join(terms.values()) or None

    def _number(self, seen: Mapping[Place, int], source: str, *where: str) -> str | None:
        """Layers of one list are numbered and placed alike, so the formula of other tensors comes first."""
        key = source.partition("$")[0], *where
        known = self._numberings.get(key)
        if known and all(self._holds(f"{known} == {number}", place) for place, number in seen.items()):
            return known
        text = formulas.number_formula(self._samples(seen, True), PLACEHOLDERS)
        if text and "_ID" in text:
            self._numberings.setdefault(key, text)
        return text

    def condition(self, seen: Collection[Place], possible: Collection[Place]) -> str | None:
        """What holds where it was seen, and at none of the other places. None if there are no others."""
        if len(seen) == len(possible):
            return None
        # Each condition that holds wherever it was seen, with the other places that it lets in.
        loose: dict[str, set[Place]] = {}
        for text in self._conditions(any(place.numbers for place in seen)):
            if all(self._holds(text, place) for place in seen):
                loose[text] = {p for p in possible if p not in seen and self._holds(text, p) is not False}
                if not loose[text]:
                    return text
        for one, other in combinations(loose, 2):
            if loose[one].isdisjoint(loose[other]):
                return f"{one} and {other}"
        raise Unfit("it treats some layers or configs unlike others, and no key of the config says which")

    def presence(self, probes: Collection[int]) -> str | None:
        """The switch that is on in just these probes, or `present`. None if they are all."""
        try:
            return self.condition(
                [Place(n, ()) for n in probes], [Place(n, ()) for n in range(len(self._keys))]
            )
        except Unfit:
            return "present"

    def requirements(self) -> Iterator[str]:
        """What held in every probe, and might have let one formula pass for another."""
        words = {word for text in self._used for word in re.findall(r"[\w.]+", text)}
        # Only these could follow the part of a head that RoPE turns.
        cuts_heads = any(step.op in ("reorder", "part", "slice") for step in self._steps.seen)
        dealt = re.findall(r"_ID [/%]+ \(([\w.]+) // ([0-9]+)\)", " ".join(self._used))
        for some in grouped(dealt, lambda each: each[0]):
            yield f"{some[0][0]} % {math.lcm(*(int(parts) for _, parts in some))} == 0"
        explained = set[str]()
        for key in (key for key in self._keys[0] if key in words and key not in self._fixed):
            explained.add(key)
            others = [
                ({k: v for k, v in keys.items() if k not in explained}, keys[key]) for keys in self._keys
            ]
            yield from (f"{key} == {same}" for same in formulas.relations(others))
        for key, value in self._fixed.items():
            spellings = {f"{value:g}", f"{1 / value:g}"} - {"1"} if value else set()
            is_doubtful = key == "partial_rotary_factor" and value != 1 and cuts_heads
            is_doubtful |= bool(value and _COUNTS_MTP.search(key) and any(self.placings.values()))
            if is_doubtful or (_SHAPES_TENSORS.search(key) and spellings & words):
                yield f"{key} == {value}"

    def _samples(self, seen: Mapping[Place, float], with_numbers: bool = False) -> list[formulas.Sample]:
        def keys(place: Place) -> dict[str, Any]:
            own = dict(zip(PLACEHOLDERS, place.numbers, strict=False)) if with_numbers else {}
            return own | self._keys[place.probe]

        return [(keys(place), value) for place, value in seen.items()]

    def _kept(self, formula: str | None, seen: Mapping[Place, float]) -> str:
        if formula is None:
            values = ", ".join(f"{value:g}" for value in [*dict.fromkeys(seen.values())][:5])
            raise Unfit(f"no arithmetic on the config's keys gives {values}")
        self._used.append(formula)
        return formula

    def _conditions(self, by_layer: bool) -> Iterator[str]:
        for name in self._switches:
            for value in dict.fromkeys(keys[name] for keys in self._configs):
                yield f"{name} == {value!r}" if isinstance(value, str) else name if value else f"not {name}"
        for name in filter(_COUNTS_MTP.search, self._stated):
            yield from (name, f"not {name}")
        if by_layer:
            for pattern in (each for each in self._steps.sources if "$LAYER_ID" in each):
                first = pattern.replace("$EXPERT_ID", "0")
                yield from (f"has({first!r})", f"not has({first!r})")
            for key, value in sections(self._steps.observations[0].config)[0].items():
                if isinstance(value, list):
                    yield from (f"{key[-1]}[LAYER_ID] == {kind!r}" for kind in value)
                elif type(value) is int and (role(key) == "depth" or "dense" in key[-1]):
                    yield from (f"LAYER_ID < {key[-1]}", f"LAYER_ID >= {key[-1]}")

    def _holds(self, text: str, place: Place) -> bool | None:
        keys, numbers = self._configs[place.probe], dict(zip(PLACEHOLDERS, place.numbers, strict=False))
        sources = self._steps.observations[place.probe].sources
        has: Callable[[str], bool] = lambda name: filled(name, numbers, Scope(keys)) in sources  # noqa: E731
        try:
            return bool(Scope(keys, {**numbers, "has": has}).value(_parsed(text)))
        except Refusal:
            return None


def _layers_in(places: Collection[Place]) -> int:
    return len({(place.probe, place.numbers[:1]) for place in places})


def spelled(key: Key) -> str:
    """As a mapping names it."""
    return re.sub(r"^(text_config\.)?(rope_(parameters|scaling)\.)?", "", ".".join(key))


def numbers_of(config: Config) -> dict[str, Any]:
    """The numbers of the language model and of the whole."""
    found = {
        spelled(key): value
        for section in sections(config)
        for key, value in section.items()
        if type(value) in (int, float) and role(key) != "token" and all(map(str.isidentifier, key))
    }
    likeliest = ("heads", "kv_heads", "head_size", "hidden", "depth", "experts", "vocabulary", "width")
    order = {name: number for number, name in enumerate(likeliest)}
    return dict(
        sorted(found.items(), key=lambda item: order.get(role((item[0].rpartition(".")[2],)), len(order)))
    )
