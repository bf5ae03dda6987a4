"""Judging all of a model's quantised weights: with the factors that move between them, and against a base."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeAlias

import numpy as np

from shardcheck.compare.noise import Sums, ratio
from shardcheck.compare.quantised import PLAIN, SURE, Fault, Pair, Verdict, verdict_of
from shardcheck.tensors.dtypes import Array

# Looking for the tensor that one really is costs a band for each guess.
_MOST_GUESSES = 2000
# A scale that is off by so much should show.
_WANTED = 0.05
# Calls the function with each name, perhaps on several threads.
Run: TypeAlias = Callable[[Sequence[str], Callable[[str], None]], None]


class Link(NamedTuple):
    """AWQ and SmoothQuant divide one tensor's outputs by factors, and multiply the next one's inputs."""

    giver: str
    bias: str | None
    takers: Sequence[str]
    # For a norm, what is added to its weight.
    offset: int | None = None
    # For each input of the takers, the output of the giver.
    spread: Array | None = None


class Judging:
    def __init__(self, pairs: Mapping[str, Pair], plain: Callable[[str], Pair | None], run: Run) -> None:
        """`plain` gives the pair of a tensor that is not quantised, a vector as one column."""
        self._pairs, self._plain, self._run = dict(pairs), plain, run
        self.verdicts: dict[str, Verdict] = {}
        # The tensors that have given or taken factors. Those without a verdict are vectors, and right.
        self.moved: set[str] = set()

    def judge(self, links: Callable[[], Iterable[Link]], has_other_norms: bool) -> None:
        """Links take time to find, so they are asked for only if there is something to explain."""
        self._take(self._pairs)
        if has_other_norms or any(each.fault for each in self.verdicts.values()):
            known = [link for link in links() if all(map(self._pair, (link.giver, *link.takers)))]
            self._follow([link for link in known if link.offset is not None], self._through_norm)
            self._follow([link for link in known if link.offset is None], self._through_matrix)
        self._find_others()
        self._hold_to_base()

    def unchecked(self) -> Iterator[str]:
        """Phrases for what the verdicts that are right do not cover."""
        right = [each for each in self.verdicts.values() if not each.fault and each.greatest]
        if coarse := [each.resolution for each in right if each.resolution > _WANTED]:
            what = f"{len(coarse)} tensors that are too small or too coarse to tell"
            yield f"a scale that is off by less than {math.ceil(100 * max(coarse))}% in {what}"
        if noisy := [each.excess for each in right if each.excess > PLAIN]:
            size = f"up to {max(noisy):.1f} times that of plain rounding"
            yield f"whether calibration is what makes the error of {len(noisy)} tensors {size}"
        if wild := sum(each.wild for each in right):
            yield f"{wild} rows whose error is far larger than the rest, as GPTQ's can be"
        if dead := sum(each.dead for each in right):
            yield f"{dead} inputs whose weights are all zero, as GPTQ leaves those that it never saw"
        if any(pair.base for pair in self._pairs.values()) and not any(
            v.fault for v in self.verdicts.values()
        ):
            if not (pooled := self._pooled()):
                yield "whether B has the fine-tuning, which changes no quantised tensor"
            elif SURE * pooled[1] > 0.5:
                yield "whether B has the fine-tuning, which is too small to tell"

    def _pair(self, name: str) -> Pair | None:
        return self._pairs.get(name) or self._plain(name)

    def _take(self, pairs: Mapping[str, Pair]) -> None:
        def take(name: str) -> None:
            self.verdicts[name] = _judged(pairs[name])

        self._run([*pairs], take)

    def _follow(self, links: Sequence[Link], through: Callable[[Link], None]) -> None:
        by_giver = {link.giver: link for link in links if self._pairs.keys() & {link.giver, *link.takers}}
        self._run([*by_giver], lambda name: through(by_giver[name]))

    def _through_norm(self, link: Link) -> None:
        before, after = self._vectors(link.giver)
        if not np.array_equal(before, after) and link.offset is not None:
            with np.errstate(all="ignore"):
                factors = np.where(before == after, 1, (after + link.offset) / (before + link.offset))
            # Each factor comes from a weight that was rounded.
            doubt = 2**-8 * float(np.median(np.abs(ratio(after, after + link.offset))))
            self._try(link, factors, doubt, {})

    def _through_matrix(self, link: Link) -> None:
        names = [name for name in (link.giver, *link.takers) if name in self.verdicts]
        if not any(self.verdicts[name].fault for name in names) or not (giver := self._pair(link.giver)):
            return
        factors = (rows := giver.tally().rows).slope
        if (factors > 0).all():
            doubt = float(np.median(rows.doubt / factors))
            self._try(link, factors, doubt, {link.giver: giver.times(factors, 0)})

    def _try(self, link: Link, factors: Array, doubt: float, pairs: dict[str, Pair]) -> None:
        """Takes the factors to have moved only if that brings the takers closer."""
        with np.errstate(all="ignore"):
            inverse = 1 / (factors if link.spread is None else factors[link.spread])
        if not np.isfinite(inverse).all():
            return
        old = {name: pair for name in link.takers if (pair := self._pair(name))}
        for name, pair in old.items():
            first, *others = pair.grains
            grains = [first._replace(of_element=math.hypot(first.of_element, doubt)), *others]
            pairs[name] = replace(pair.times(inverse, 1), grains=grains)
        verdicts = {name: _judged(pair) for name, pair in pairs.items()}
        before = [self.verdicts.get(name) or _judged(pair) for name, pair in old.items()]
        # Where a taker is wrong in itself, the others decide.
        if not any(
            _is_closer(verdicts[name].total, was.total) for name, was in zip(old, before, strict=True)
        ):
            return
        self._pairs |= pairs
        self.verdicts |= verdicts
        self.moved |= {link.giver, *link.takers}
        if link.bias and self._plain(link.bias):
            ours, theirs = self._vectors(link.bias)
            if (
                np.abs(theirs - factors * ours) <= (0.04 + SURE * doubt) * np.abs(factors * ours) + 2**-24
            ).all():
                self.moved.add(link.bias)
        for name in link.takers if link.offset is None else ():
            if (fault := verdicts[name].fault) and fault.cause == "scale":
                self._blame(name, fault._replace(sentence=f"{fault.sentence}, here or in {link.giver}"))
                both = fault._replace(sentence=f"{fault.sentence}, here or in {name}")
                self._blame(link.giver, verdicts[link.giver].fault or both)

    def _vectors(self, name: str) -> tuple[Array, Array]:
        pair = self._plain(name)
        assert pair
        a, b = (np.concatenate([*source(pair.bands)]).ravel() for source in (pair.original, pair.quantised))
        return a, b

    def _blame(self, name: str, fault: Fault) -> None:
        self.verdicts[name] = self.verdicts[name]._replace(fault=fault)

    def _find_others(self) -> None:
        def is_unlike(name: str) -> bool:
            fault = self.verdicts[name].fault
            return bool(fault and fault.cause == "other_tensor" and "nothing like" in fault.sentence)

        shapes = {name: (pair.bands[-1].stop, pair.columns) for name, pair in self._pairs.items()}
        unlike = [*filter(is_unlike, self._pairs)]
        # Two that were swapped are both wrong, so those come first.
        pairings = itertools.chain(itertools.product(unlike, unlike), itertools.product(unlike, self._pairs))
        guesses = (
            (n, other) for n, other in pairings if n != other and shapes[n] == shapes[other] and is_unlike(n)
        )
        for name, other in itertools.islice(guesses, _MOST_GUESSES):
            pair = self._pairs[name]
            guess = replace(pair, original=self._pairs[other].original, base=None)
            first = replace(guess, bands=pair.bands[:1]).tally().rows.total()
            if first.ee < first.xx / 2 and not _judged(guess).fault:
                mine, theirs = "AB" if pair.is_reversed else "BA"
                self._blame(
                    name, Fault("other_tensor", f"{mine}'s is {theirs}'s {other}", math.prod(shapes[name]))
                )

    def _pooled(self) -> tuple[float, float] | None:
        """All the tensors together may tell what none does alone."""
        shares = [each.tuned for each in self.verdicts.values() if each.tuned and not each.fault]
        weight = sum(doubt**-2 for _, doubt in shares)
        return (sum(share / doubt**2 for share, doubt in shares) / weight, weight**-0.5) if shares else None

    def _hold_to_base(self) -> None:
        """A base that is far from the original shows as a large error too, and this names its cause."""
        for name, verdict in self.verdicts.items():
            is_plain = not verdict.fault or (verdict.tuned and abs(verdict.tuned[0]) < 0.25)
            if verdict.tuned and is_plain and _lacks(*verdict.tuned):
                self._blame(name, _untuned(verdict.tuned[0], verdict))
        unsure = {n: v for n, v in self.verdicts.items() if v.tuned and not v.fault}
        if (pooled := self._pooled()) and _lacks(*pooled):
            for name, verdict in unsure.items():
                self._blame(name, _untuned(pooled[0], verdict))


def _judged(pair: Pair) -> Verdict:
    return verdict_of(pair, pair.tally())


def _is_closer(now: Sums, was: Sums) -> bool:
    """By more than chance. A factor that all share proves nothing, since each may have a wrong scale."""
    return bool(was.rest > now.rest * (1.01 + 2 * SURE**2 / now.size))


def _lacks(share: float, doubt: float) -> bool:
    return abs(share - 1) > 0.2 + SURE * doubt or (abs(share - 1) > 0.5 > SURE * doubt)


def _untuned(share: float, verdict: Verdict) -> Fault:
    is_base = abs(share) < 0.3
    how = (
        "was made from the base: it lacks the fine-tuning"
        if is_base
        else f"has {share:.1f} times the fine-tuning"
    )
    return Fault("not_merged" if is_base else "scale", f"B's {how}", int(verdict.total.size))
