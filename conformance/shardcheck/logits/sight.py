"""Which tensors a case sees: those whose damage moves its logits far past the tolerance."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import torch

from shardcheck.contract.errors import Refusal
from shardcheck.logits.error import SHOWS, error
from shardcheck.logits.reference import Reference
from shardcheck.tensors.dtypes import Array
from shardcheck.tensors.evaluation import Evaluator

# An estimate is of the typical change. The greatest, which is what an error is, is several times that.
SURE = SHOWS / 2


class Part(NamedTuple):
    """A tensor on disk, or one expert of a stack."""

    name: str
    expert: int | None = None


def parts_of(values: Mapping[str, Array]) -> list[Part]:
    return [
        Part(name, expert)
        for name, array in values.items()
        for expert in (range(len(array)) if array.ndim == 3 and "expert" in name else [None])
    ]


def damaged(values: Mapping[str, Array], parts: Collection[Part]) -> dict[str, Array]:
    """Each part has its elements in reverse, which keeps their sizes. A lone element is doubled."""
    result = {**values, **{name: values[name].copy() for name, _ in parts}}
    for name, expert in parts:
        own = result[name] if expert is None else result[name][expert]
        own[...] = np.flip(own) if own.size > 1 else own * 2
    return result


def estimates(reference: Reference, values: Mapping[str, Array], ids: Array) -> dict[Part, float]:
    """What damage to each part would do, to first order, from one backward pass. 0 where that cannot tell."""
    parts = parts_of(values)
    numbers = {name: np.zeros(array.shape, np.int32) for name, array in values.items()}
    for number, (name, expert) in enumerate(parts):
        numbers[name][... if expert is None else expert] = number
    # Damage moves an element about as far as it is from the mean.
    moves = {name: a - a.mean(dtype=np.float32) * (a.size > 1) for name, a in values.items()}
    owners, moved, total = Evaluator(numbers, np.array(0)), Evaluator(moves), np.zeros(len(parts))
    for name, slope in _slopes(reference, values, ids):
        view = reference.in_memory[name]
        total += np.bincount(
            owners(view).ravel(), np.square(slope * moved(view), dtype=float).ravel(), len(parts)
        )
    return dict(zip(parts, np.nan_to_num(np.sqrt(total)).tolist(), strict=True))


def _slopes(reference: Reference, values: Mapping[str, Array], ids: Array) -> Iterator[tuple[str, Array]]:
    reference.load(values)
    trained = {name: tensor for name, tensor in reference.tensors.items() if tensor.requires_grad}
    # A model that works in place has no gradient.
    with suppress(RuntimeError, Refusal), torch.enable_grad():
        logits = reference.forward(ids)
        signs = torch.from_numpy(np.random.RandomState(0).randint(2, size=logits.shape) * 2 - 1)
        projection = (logits * signs).sum() / logits.detach().std() / logits.numel() ** 0.5
        slopes = torch.autograd.grad(projection, [*trained.values()], allow_unused=True)
        yield from ((n, s.numpy()) for n, s in zip(trained, slopes, strict=True) if s is not None)


def unseen_among(
    parts: Sequence[Part], reference: Reference, values: Mapping[str, Array], ids: Array, expected: Array
) -> list[Part]:
    """By really damaging them: all at once, and then each half if that shows."""
    if not parts or error(expected, reference.logits(damaged(values, parts), ids)) < SHOWS:
        return [*parts]
    halves = (parts[: len(parts) // 2], parts[len(parts) // 2 :]) if len(parts) > 1 else ()
    return [part for half in halves for part in unseen_among(half, reference, values, ids, expected)]


def named(unseen: Collection[Part], every: Collection[Part]) -> list[str]:
    """Briefly: a module or a pattern stands for its tensors, if none of them is seen."""
    seen = {pattern for part in {*every} - {*unseen} for pattern in _patterns(part)}
    return [*dict.fromkeys(next(p for p in _patterns(part) if p not in seen) for part in unseen)]


def _patterns(part: Part) -> Iterator[str]:
    """The widest first."""
    words = part.name.split(".")
    for end in range(1, len(words) + 1):
        text = ".".join(words[:end]) + ".*" * (end < len(words))
        yield re.sub(r"(?<=\.)\d+(?=\.)", "*", text)
        yield text
    yield f"{part.name}[{part.expert}]"
