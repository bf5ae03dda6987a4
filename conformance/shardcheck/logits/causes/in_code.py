"""Suspects in what an engine computes, as patches to functions that most models of transformers share."""

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import product
from typing import Any
from unittest.mock import patch

import torch

from shardcheck.logits.causes.in_weights import OTHER_ROTARY, rotary_order
from shardcheck.logits.causes.suspect import Dial, Suspect


def suspects(module: Any) -> Iterator[Suspect]:
    code = sys.modules[type(module).__module__]

    def replacing(name: str, make: Callable[[Any], Any]) -> Callable[[Any], Any]:
        return lambda _: patch.object(code, name, make(getattr(code, name)))

    if hasattr(code, rope := "apply_rotary_pos_emb"):
        for spread, back in product((1, 2), (False, True)):
            yield Suspect(
                "rotary_order", OTHER_ROTARY, patch=replacing(rope, partial(_reordered, spread, back))
            )
        yield Suspect(
            "no_rope", "applies no RoPE", patch=replacing(rope, lambda _: lambda q, k, *_, **__: (q, k))
        )
    if hasattr(code, "repeat_kv"):
        tiled = replacing("repeat_kv", lambda _: lambda heads, times: heads.repeat(1, times, 1, 1))
        yield Suspect("kv_heads_tiled", "query heads take the KV heads in turn, not in groups", patch=tiled)
    for scale in {each.scaling for each in _attentions(module)}:
        yield _scores(1 / scale, "attention scores are not scaled")
    root = module.get_input_embeddings().weight.shape[-1] ** 0.5
    yield _embeddings(1 / root, "embeddings lack a factor of the square root of the hidden size")
    yield _embeddings(root, "embeddings have an extra factor of the square root of the hidden size")


def dials() -> Iterator[Dial]:
    yield Dial(1.0, lambda factor: _scores(factor, f"attention scores are multiplied by {factor:.3g}"))
    yield Dial(1.0, lambda factor: _embeddings(factor, f"embeddings are multiplied by {factor:.3g}"))


def _reordered(spread: int, back: bool, rope: Any) -> Any:
    """Some models give a cosine for each rotated row, and some one for each pair."""

    def apply(q: torch.Tensor, k: torch.Tensor, cos: torch.Tensor, *more: Any, **named: Any) -> Any:
        order = rotary_order(q.shape[-1], min(q.shape[-1], spread * cos.shape[-1]), back)
        return rope(q[..., order], k[..., order], cos, *more, **named)

    return apply


def _attentions(module: Any) -> list[Any]:
    found = (each for each in module.modules() if isinstance(getattr(each, "scaling", None), float))
    return [
        each for each in found if "Attention" in type(each).__name__ and "Vision" not in type(each).__name__
    ]


def _scores(factor: float, text: str) -> Suspect:
    @contextmanager
    def scaled(module: Any) -> Iterator[None]:
        with ExitStack() as stack:
            for each in _attentions(module):
                stack.enter_context(patch.object(each, "scaling", each.scaling * factor))
            yield

    return Suspect("attention_scale", text, patch=scaled)


def _embeddings(factor: float, text: str) -> Suspect:
    def scaled(module: Any) -> Any:
        return module.get_input_embeddings().register_forward_hook(lambda _, __, output: output * factor)

    return Suspect("embedding_scale", text, patch=scaled)
