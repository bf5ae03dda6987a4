"""Learning one architecture's mapping: ask for probes, write what they share, and confirm it at new sizes."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, NamedTuple

from shardcheck.contract.errors import InputError, Refusal
from shardcheck.mappings.applying import apply
from shardcheck.mappings.checking import held_to
from shardcheck.mappings.expressions import Keys
from shardcheck.mappings.files import VERSION, parse_mapping
from shardcheck.mappings.learning.accounts import Accounts
from shardcheck.mappings.learning.casts import casts_of
from shardcheck.mappings.learning.explaining import Explainer, spelled
from shardcheck.mappings.learning.fitting import Unfit
from shardcheck.mappings.learning.gathering import divisors
from shardcheck.mappings.learning.lines import Steps
from shardcheck.mappings.learning.observing import Observer
from shardcheck.mappings.learning.origins import Origins, without_numbers
from shardcheck.mappings.learning.probes import FREEDOMS, LEARNING_SIZES, Probes
from shardcheck.mappings.learning.writing import Writer
from shardcheck.mappings.weight_files import RANKED
from shardcheck.models.catalogue import ModelSpec
from shardcheck.models.from_transformers.keys import Key, entries
from shardcheck.models.model import Model
from shardcheck.tensors.dtypes import Array

_LEAST_PROBES = 3


class Answer(NamedTuple):
    model: Model
    sources: Mapping[str, Array]
    tensors: Mapping[str, Array]


_Seen = tuple[Answer, Origins]
# Converts a probe. Raises `Refusal` if the converter gives no answer.
Ask = Callable[[ModelSpec], Answer]
# Whether an engine finds the logits of a model's answer right.
IsRight = Callable[[ModelSpec], bool]


def learn(specs: Sequence[ModelSpec], ask: Ask, is_right: IsRight | None = None) -> str:
    """The text of a mapping, for `specs` of one architecture. Raises `Unfit`, with the reason.

    With `is_right`, an engine has passed `specs`, so the logits do not need what the converter drops.
    """
    try:
        probes, reasons = Probes(specs[0]), []
    except Refusal as refusal:
        raise Unfit(f"no probe model can be made: {refusal}") from refusal
    for freedom in FREEDOMS:
        study = _Study(ask, probes, freedom, is_right)
        try:
            study.gather(specs)
            return study.confirmed()
        except (Refusal, Unfit) as error:
            reasons.append(error)
    # One that the converter answered says the most.
    raise Unfit(str(next((each for each in reasons if isinstance(each, Unfit)), reasons[-1])))


@dataclass
class _Study:
    ask: Ask
    probes: Probes
    freedom: str
    is_right: IsRight | None
    seen: list[_Seen] = field(default_factory=list)
    # How many of them are of the first model.
    asked: int = 0
    # The switches that the converter takes either way, each with its other value.
    turned: dict[Key, Any] = field(default_factory=dict)

    def gather(self, specs: Sequence[ModelSpec]) -> None:
        self._add(self.probes, {})
        for key, value in self.probes.switches.items():
            with suppress(Refusal, Unfit):
                if self._is_vouched_for(key, value, specs):
                    self._add(self.probes, {key: value})
                    self.turned[key] = value
        for spec in specs[1:]:
            if self._is_new(spec):
                with suppress(Refusal, Unfit):
                    others = Probes(spec)
                    self._add(others, {}, 0)
                    self._add(others, {}, 1)
        # A tensor that only one probe has could fit any formula.
        if self.turned:
            with suppress(Refusal, Unfit):
                self._add(self.probes, self.turned)
        self._add(self.probes, {})
        while self.asked < _LEAST_PROBES:
            self._add(self.probes, {})

    def _is_vouched_for(self, key: Key, value: Any, specs: Sequence[ModelSpec]) -> bool:
        """With an engine, a line for a bias is written only if the logits were right with that bias."""
        if self.is_right is None or any((key, value) in entries(spec.config) for spec in specs):
            return True
        return self.is_right(self.probes.changed({key: value}))

    def _is_new(self, spec: ModelSpec) -> bool:
        names = {without_numbers(name) for answer, _ in self.seen for name in answer.model.tensors}
        has_new_rope = Keys(spec.config)["rope_type"] not in self._values("rope_type")
        return has_new_rope or not names >= {*map(without_numbers, spec.describe().tensors)}

    def _values(self, key: str) -> list[Any]:
        return [*dict.fromkeys(Keys(answer.model.config)[key] for answer, _ in self.seen)]

    def _add(self, probes: Probes, turned: Mapping[Key, Any], number: int | None = None) -> None:
        self.seen.append(
            self._probed(probes, turned, self.asked % LEARNING_SIZES if number is None else number)
        )
        self.asked += probes is self.probes

    def _probed(self, probes: Probes, turned: Mapping[Key, Any], number: int) -> _Seen:
        answer = self.ask(probes.probe(number, self.freedom, turned, "float32"))
        origins = Origins(answer.sources, answer.tensors)
        for fault in Accounts(origins, answer.model).faults():
            # What a switch adds is not what the engine saw.
            if turned or not self.is_right:
                raise Unfit(f"in a probe, {fault.text}, such as {fault.tensors[0]}")
        return answer, origins

    @cached_property
    def _confirming(self) -> tuple[list[Answer], bool]:
        """Answers at sizes that played no part, and whether they are of bfloat16 models."""

        def answers(dtype: str) -> list[Answer]:
            found = [self.ask(self.probes.probe(LEARNING_SIZES + 1, self.freedom, {}, dtype))]
            for turned in (self.turned, {}):
                with suppress(Refusal):
                    return [*found, self.ask(self.probes.probe(LEARNING_SIZES, self.freedom, turned, dtype))]
            return found

        try:
            return answers("bfloat16"), True
        except Refusal:
            return answers("float32"), False

    def confirmed(self) -> str:
        errors = []
        for attempt in self._attempts():
            try:
                return attempt()
            except Unfit as unfit:
                errors.append(unfit)
        raise errors[0]

    def _attempts(self) -> Iterator[Callable[[], str]]:
        """The most general mapping comes first."""
        if any(map(RANKED.fullmatch, self.seen[0][0].tensors)):
            with suppress(Unfit):
                first = Observer(joins_ranks=True).observe(self.seen[0][0].model.config, self.seen[0][1])
                shares = max((count for target in first.targets for _, count in target.cuts), default=1)
                for required, few in self._with_few_heads(shares):
                    yield partial(self._written, [*self.seen, *few], True, required)
        yield partial(self._written, self.seen, False, [])

    def _with_few_heads(self, shares: int) -> Iterator[tuple[list[str], list[_Seen]]]:
        """With fewer KV heads than ranks, a converter may copy them. Gives requirements with probes."""
        key = self.probes.kv_heads
        if not key or shares == 1 or any(heads % shares for heads in self._values(spelled(key))):
            yield [], []
            return
        few: dict[int, list[_Seen]] = {}
        for number, heads in enumerate(divisors(shares)[:-1]):
            with suppress(Refusal, Unfit):
                if self.is_right is None or self.is_right(self.probes.changed({key: heads})):
                    few[heads] = [
                        self._probed(self.probes, turned | {key: heads}, (number + n) % LEARNING_SIZES)
                        for n, turned in enumerate([{}, self.turned][: 1 + bool(self.turned)])
                    ]
        # A single head hides how heads are ordered, so its steps may be unlike the others'.
        for counts in dict.fromkeys((tuple(few), tuple(n for n in few if n > 1), ())):
            also = f" or {spelled(key)} in {[*counts]}" * bool(counts)
            yield [f"{spelled(key)} % {shares} == 0{also}"], [each for n in counts for each in few[n]]

    def _written(self, seen: Sequence[_Seen], joins_ranks: bool, required: Sequence[str]) -> str:
        observer = Observer(joins_ranks)
        steps = Steps([observer.observe(answer.model.config, origins) for answer, origins in seen])
        explain = partial(Explainer, steps, [*dict.fromkeys(map(spelled, self.probes.switches)), "rope_type"])
        confirming, is_narrow = self._confirming
        faults = []
        for widens in (True, False):
            text = "\n".join(self._lines(steps, explain(), required, confirming * is_narrow, widens)) + "\n"
            if not (fault := _fault(text, [*confirming, *(answer for answer, _ in seen)])):
                return text
            faults.append(fault)
        raise Unfit(f"what the probes showed does not hold at other sizes: {faults[0]}")

    def _lines(
        self, steps: Steps, explainer: Explainer, also: Sequence[str], narrow: Sequence[Answer], widens: bool
    ) -> Iterator[str]:
        casts, depends_on_dtype = casts_of(steps, explainer, [(a.model, a.tensors) for a in narrow])
        body = [*Writer(steps, explainer, casts, widens).lines()]
        (model_type,), ropes = self._values("model_type"), self._values("rope_type")
        yield "# What a converter does to the weights of a model, as shardcheck learnt it from tiny ones."
        yield f"version {VERSION}"
        rope = f"rope_type == {ropes[0]!r}" if len(ropes) == 1 else f"rope_type in {ropes}"
        required = [f"model_type == {model_type!r}", rope, *explainer.requirements(), *also]
        for name in map(spelled, self.probes.switches):
            if len(ways := {*map(bool, self._values(name))}) == 1:
                required.append(name if ways.pop() else f"not {name}")
        if depends_on_dtype or not narrow:
            required.append("dtype in ['float32', 'bfloat16']" if narrow else "dtype == 'float32'")
        yield from (f"require {condition}" for condition in dict.fromkeys(required))
        yield from body


def _fault(text: str, answers: Sequence[Answer]) -> str | None:
    try:
        mapping = parse_mapping(text, "the mapping")
        for model, sources, tensors in answers:
            held = held_to(apply(mapping, model.config, model.on_disk), sources, tensors)
            if wrong := [*held.different, *held.missing, *held.extra]:
                return f"{wrong[0]} is not what it would make"
    except (Refusal, InputError) as error:
        return str(error)
    return None
