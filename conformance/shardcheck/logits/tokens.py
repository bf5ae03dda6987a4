"""The sequences of a case: they hold every token, and leave no router near a tie."""

import math
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch.overrides import TorchFunctionMode

from shardcheck.contract.errors import Refusal
from shardcheck.logits.reference import Reference
from shardcheck.models.configs import Config
from shardcheck.tensors.dtypes import Array

# Every fourth token is quiet, and stands at every fourth position.
QUIET = np.s_[3::4]
_SHORTEST, _LONGEST = 48, 128
_POSITIONS = ("max_position_embeddings", "n_positions", "max_seq_len", "max_target_positions")
# The gap between the last score that a router takes and the first that it leaves, over the scores' spread.
_CLEAR_GAP, _LEAST_GAP = 3e-4, 3e-5
_ORDERS = 12
_PLACEHOLDER = r"(image|video|audio)_token_(id|index)"


def placeholders(config: Config) -> dict[str, int]:
    """The tokens that stand for a picture or a sound, which a text does not have."""
    return {k: v for k, v in config.items() if re.fullmatch(_PLACEHOLDER, k) and type(v) is int}


def sequences(
    vocabulary: int, settings: Mapping[str, Any], left_out: Collection[int], seed: int = 0
) -> Array:
    # Some tables of positions keep their first rows for padding.
    limits = [size - 4 for key in _POSITIONS if type(size := settings.get(key)) is int and size > 8]
    longest = min([_LONGEST, *limits]) // 4 * 4
    count = math.ceil(vocabulary / longest)
    length = min(longest, max(_SHORTEST, math.ceil(vocabulary / count / 4) * 4))
    random = np.random.RandomState(seed)
    ids, tokens = np.empty(count * length, np.int32), np.arange(vocabulary)
    for first in range(4):
        ids[first::4] = np.resize(
            random.permutation(np.setdiff1d(tokens[first::4], [*left_out])), len(ids) // 4
        )
    return ids.reshape(count, length)


def clear_of_ties(
    reference: Reference, values: Mapping[str, Array], draw: Callable[[int], Array]
) -> tuple[Array, Array]:
    """Token ids and their logits. Near a tie, rounding alone would choose another expert."""
    tried = []
    for seed in range(_ORDERS):
        with _Routers() as routers:
            logits = reference.logits(values, ids := draw(seed))
        tried.append((routers.gap >= _LEAST_GAP, -routers.idle, routers.gap, seed, ids, logits))
        if routers.gap >= _CLEAR_GAP and (not routers.idle or seed >= _ORDERS // 3):
            break
    is_clear, *_, ids, logits = max(tried)
    if not np.isfinite(logits).all() or not logits.std():
        raise Refusal("transformers' own logits are constant or not finite")
    if not is_clear:
        raise Refusal("a router is near a tie in every order of the tokens")
    return ids, logits


class _Routers(TorchFunctionMode):
    """Watches each `topk`."""

    def __init__(self) -> None:
        super().__init__()
        self.gap = math.inf
        # How many choices no token made.
        self.idle = 0

    def __torch_function__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        if func in (torch.topk, torch.Tensor.topk) and args and args[0].is_floating_point():
            scores, taken = args[0], result[1].shape[-1]
            if 0 < taken < scores.shape[-1] and scores.shape[:-1] == result[1].shape[:-1]:
                ranked = scores.sort(descending=True).values
                # What a mask rules out is no choice.
                ranked = ranked.masked_fill(ranked < -1e30, math.nan)
                spread = (ranked - ranked.nanmean(-1, keepdim=True)).abs().nanmean(-1)
                gaps = (ranked[..., taken - 1] - ranked[..., taken]) / spread
                self.gap = min(self.gap, float(gaps.nan_to_num(math.inf).min()))
                self.idle += scores.shape[-1] - len(result[1].unique())
        return result
