"""The plainest arithmetic on a config's keys that gives a number in every probe."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from fractions import Fraction
from itertools import chain, combinations, permutations, product
from typing import Any, TypeAlias

import numpy as np

from shardcheck.tensors.dtypes import Array

# The values of the keys that a number may depend on, and that number.
Sample: TypeAlias = tuple[Mapping[str, Any], float]
_Term: TypeAlias = tuple[str, Array]

_SMALL = (2, 3, 4, 8)
# Into which ranks and stages may cut the layers or the experts.
_PARTS = range(2, 33)
_ROUNDED_TO = (1024, 512, 256, 128, 64, 32, 16, 8, 4, 2)


def size_formula(samples: Sequence[Sample], is_padded: bool = False) -> str | None:
    """Keys come before numerals, as they differ from one probe to the next."""
    keys, wanted = _columns(samples, int)
    shares = chain(keys, ((f"{key} // {n}", size // n) for key, size in keys for n in _dividing(size)))
    rounded = ((f"round_up({text}, {n})", -(-size // n) * n) for text, size in shares for n in _ROUNDED_TO)
    return _first(wanted, keys, rounded if is_padded else (), _numeral(wanted), _compounds(keys, wanted))


def repeat_formula(samples: Sequence[Sample]) -> str | None:
    """For how often something is repeated, which may be so as to have one for each rank."""
    keys, wanted = _columns(samples, int)
    each = ((key, size, int((size * wanted)[wanted.argmax()])) for key, size in keys if size.all())
    filling = ((f"max(1, {total} // {key})", np.maximum(1, total // size)) for key, size, total in each)
    return (wanted.min() == 1 and _first(wanted, filling)) or size_formula(samples)


def relations(samples: Sequence[Sample]) -> list[str]:
    """What a size was in every probe: a multiple of another key, and a multiple of a product, if any."""
    keys, wanted = _columns(samples, int)

    def multiples(terms: Iterable[_Term]) -> Iterator[_Term]:
        for text, values in (term for term in terms if term[1].all()):
            ratio = Fraction(wanted[0] / values[0]).limit_denominator()
            scaled = text + f" * {ratio.numerator}" * (ratio.numerator != 1)
            yield (
                scaled + f" / {ratio.denominator}" * (ratio.denominator != 1),
                values * ratio.numerator / ratio.denominator,
            )

    pairs = ((text.replace("//", "/"), values) for text, values in _pairs(keys) if "+" not in text)
    return [*filter(None, (_first(wanted, multiples(terms)) for terms in (keys, pairs)))]


def number_formula(samples: Sequence[Sample], counters: Sequence[str]) -> str | None:
    """For a number in a name. `counters` are the keys that count layers and experts."""
    terms, wanted = _columns(samples, int)
    own = [term for term in terms if term[0] in counters]
    keys = [term for term in terms if term[0] not in counters]
    counts = [*keys, *((f"({key} // {n})", size // n) for key, size in keys for n in _dividing(size))]
    dealt = [
        term
        for (name, number), (text, count) in product(own, counts)
        if count.all()
        for term in (
            (f"{name} // {text}", number // count),
            (f"{name} % {text}", number % count),
            (f"{name} - {text}", number - count),
            (f"{name} + {text}", number + count),
        )
    ]
    # With several ranks in each stage, a stage's number is a multiple.
    stages = _lines([(f"({text})", values) for text, values in dealt], wanted)
    # Ranks may take turns, with one expert or with a virtual stage's layers each.
    turn = int(wanted.max()) + 1
    turns = ((f"{text} % {turn}", values % turn) for text, values in (*own, *dealt))
    rounds = ((f"{name} // {n}", number // n) for name, number in own for n in _PARTS)
    lines = _lines([*own, *keys], wanted)
    return _first(wanted, _numeral(wanted), own, lines, dealt, stages, turns, rounds)


def _dividing(sizes: Array) -> list[int]:
    return [n for n in _PARTS if not (sizes % n).any()]


def constant_formula(samples: Sequence[Sample]) -> str | None:
    """For a constant that is added or multiplied. It need agree only as a float32."""
    (settings, wanted), (sizes, _) = _columns(samples, float), _columns(samples, int)
    whole = _numeral(wanted) if abs(wanted[0]) == 1 else []
    forms = (
        term
        for key, value in (*settings, *sizes)
        if (value > 0).all()
        for term in (
            (key, value),
            (f"sqrt({key})", np.sqrt(value)),
            (f"1 / {key}", 1 / value),
            (f"{key} ** -0.5", value**-0.5),
        )
    )
    terms = (*whole, *forms, *_numeral(wanted))
    return _first(wanted.astype(np.float32), ((text, value.astype(np.float32)) for text, value in terms))


def _columns(samples: Sequence[Sample], kind: type) -> tuple[list[_Term], Array]:
    distinct = [*{(*keys.items(), value): (keys, value) for keys, value in samples}.values()]
    names = [key for key in distinct[0][0] if all(type(keys.get(key)) is kind for keys, _ in distinct)]
    terms = [(name, np.array([keys[name] for keys, _ in distinct], float)) for name in names]
    return terms, np.array([value for _, value in distinct], float)


def _first(wanted: Array, *families: Any) -> str | None:
    return next((text for family in families for text, values in family if (values == wanted).all()), None)


def _numeral(wanted: Array) -> list[_Term]:
    value = float(wanted[0])
    return [(str(int(value)) if value.is_integer() else repr(value), np.full(wanted.size, value))]


def _lines(terms: Sequence[_Term], wanted: Array) -> Iterator[_Term]:
    """A whole multiple of a term, plus a constant."""
    for text, values in terms:
        if values.min() < values.max():
            slope = round((wanted[values.argmax()] - wanted[values.argmin()]) / np.ptp(values))
            rest = int(wanted[0] - slope * values[0])
            scaled = text if slope == 1 else f"{slope} * {text}"
            if slope > 0 and abs(rest) <= max(_SMALL):
                yield scaled + f" {'+' if rest > 0 else '-'} {abs(rest)}" * bool(rest), slope * values + rest


def _pairs(keys: Sequence[_Term]) -> Iterator[_Term]:
    yield from ((f"{a} * {b}", x * y) for (a, x), (b, y) in combinations(keys, 2))
    yield from ((f"{a} // {b}", x / y) for (a, x), (b, y) in permutations(keys, 2) if y.all())
    yield from ((f"{a} + {b}", x + y) for (a, x), (b, y) in combinations(keys, 2))


def _compounds(keys: Sequence[_Term], wanted: Array) -> Iterator[_Term]:
    pairs = [*_pairs(keys)]
    products = [term for term in pairs if "+" not in term[0]]
    sums = [(f"({text})", values) for text, values in pairs if "+" in text]
    yield from pairs
    for terms in (keys, products):
        yield from ((f"{n} * {text}", n * values) for (text, values), n in product(terms, _SMALL))
        yield from ((f"{text} // {n}", values / n) for (text, values), n in product(terms, (*_SMALL, 16)))
    yield from ((f"{a} * {b}", x * y) for (a, x), (b, y) in product((*products, *sums), keys))
    yield from ((f"3 * {text} // 4", 0.75 * values) for text, values in (*keys, *products))
    # A rank's share of a padded vocabulary, and what is left for the last rank.
    for (key, size), step, ranks in product(keys, _ROUNDED_TO, (2, 4, 8)):
        text, share = f"round_up({key}, {step}) // {ranks}", -(-size // step) * step / ranks
        yield from ((text, share), (f"{key} - {text}", size - share))
    if wanted.size > 2:
        yield from _lines([*keys, *products], wanted)
        scaled = [*keys, *products, *((f"2 * {text}", 2 * values) for text, values in (*keys, *products))]
        by_values = {values.tobytes(): text for text, values in reversed(scaled)}
        for text, values in scaled:
            if other := by_values.get((wanted - values).tobytes()):
                yield f"{text} + {other}", wanted
