"""Saying in a config's keys what the probes showed: sizes, numbers in names, and when a line applies."""

import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any

from shardcheck.contract.errors import Refusal
from shardcheck.mappings.expressions import Keys, Scope, parse
from shardcheck.mappings.learning import formulas
from shardcheck.mappings.learning.fitting import Unfit
from shardcheck.mappings.learning.lines import Place, Steps, numbers_in
from shardcheck.mappings.names import PLACEHOLDERS, filled
from shardcheck.models.configs import Config
from shardcheck.models.from_transformers.keys import role, sections

# A key like these may be what a numeral in the mapping really stands for.
_SHAPES_TENSORS = re.compile("kernel|conv|expand|rotary|groups|patch|merge|shared|experts$|heads|dim|_size$")


class Explainer:
    """`switches` are the keys besides sizes that the probes were to tell about."""

    def __init__(self, steps: Steps, switches: Sequence[str]) -> None:
        self._steps, self._switches = steps, switches
        self._configs = [Keys(each.config) for each in steps.observations]
        stated = [numbers_of(each.config) for each in steps.observations]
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

    def size(self, seen: Mapping[Place, float], is_padded: bool = False) -> str:
        """Raises `Unfit`, as the next three do."""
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

    def name(self, seen: Mapping[Place, str]) -> str:
        """With a placeholder or a formula for each number that is not always the same."""
        parts = re.split("([0-9]+)", next(iter(seen.values())))
        for at in range(1, len(parts), 2):
            numbers = {place: numbers_in(name)[at // 2] for place, name in seen.items()}
            if len({*numbers.values()}) > 1:
                text = self._kept(
                    formulas.number_formula(self._samples(numbers, True), PLACEHOLDERS), numbers
                )
                parts[at] = f"${text}" if text in PLACEHOLDERS else f"${{{text}}}"
        # In a model with one layer of its kind, that layer's number never changes.
        for counter, *counted in zip(PLACEHOLDERS, *(place.numbers for place in seen), strict=False):
            if len({*counted}) == 1 and str(counted[0]) in parts[1::2]:
                parts[parts.index(str(counted[0]))] = f"${counter}"
        return "".join(parts)

    def condition(self, seen: Collection[Place], possible: Collection[Place]) -> str | None:
        """What holds where it was seen, and at none of the other places. None if there are no others."""
        if len(seen) == len(possible):
            return None
        for text in self._conditions(any(place.numbers for place in seen)):
            if all(self._holds(text, place) == (place in seen) for place in possible):
                return text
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
            return bool(Scope(keys, {**numbers, "has": has}).value(parse(text)))
        except Refusal:
            return None


def numbers_of(config: Config) -> dict[str, Any]:
    """The numbers of the language model and of the whole, as a mapping spells their keys."""
    found = {
        ".".join(key).removeprefix("text_config.").removeprefix("rope_parameters."): value
        for section in sections(config)
        for key, value in section.items()
        if type(value) in (int, float) and role(key) != "token" and all(map(str.isidentifier, key))
    }
    likeliest = ("heads", "kv_heads", "head_size", "hidden", "depth", "experts", "vocabulary", "width")
    order = {name: number for number, name in enumerate(likeliest)}
    return dict(
        sorted(found.items(), key=lambda item: order.get(role((item[0].rpartition(".")[2],)), len(order)))
    )
