"""Suspects among the weights. They go by the names and shapes on disk, so any architecture has them."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from functools import partial
from itertools import combinations, pairwise, product
from typing import Any

import numpy as np

from shardcheck.logits.causes.suspect import Suspect
from shardcheck.logits.probe import Values
from shardcheck.tensors.dtypes import NUMPY, Array

OTHER_ROTARY = "q and k have the other rotary order"
IS_NORM = re.compile(r"(norm|\bln)\w*\.(weight|bias)$", re.IGNORECASE)
_NUMBER = re.compile(r"(?<=\.)\d+(?=\.)")
_EXPERT = re.compile(r"(?<=experts\.)\d+")
_WORDS = {"w1": "gate", "w3": "up", "query": "q", "key": "k", "value": "v"}
Change = Callable[[Array], Array]


def suspects(values: Values, names: Collection[str], sizes: Mapping[str, Any]) -> Iterator[Suspect]:
    """In these tensors. `sizes` are the config's values."""
    names = [name for name in names if values[name].dtype == np.float32]
    yield from _rotary(values, names, sizes)
    yield from _fused(values, names, sizes.get("num_attention_heads") or sizes.get("n_head") or 1)
    yield from _swaps(values, names)
    yield from _single(values, names)
    yield from _expert_orders(values, names)


def whole_model(values: Values, names: Collection[str]) -> Iterator[Suspect]:
    floats = [name for name, array in values.items() if array.dtype == np.float32]
    for dtype in (NUMPY["bfloat16"], NUMPY["float16"]):
        text = f"the weights are rounded to {dtype}; convert to float32"
        yield _each("rounded", text, floats, partial(_rounded, dtype))
    tables = [name for name in floats if re.search(r"embed|wte|lm_head", name) and values[name].ndim == 2]
    for table, head in combinations(tables, 2):
        if values[table].shape == values[head].shape and re.search("head|out", head):
            yield _moved("head_tied", "the head is the embedding, as if they were tied", {head: table})
    count = len({found[0] for name in names if (found := _NUMBER.search(name))})
    for text, order in _orders(count):
        yield from _renumbered("layer_order", f"layers {text}", names, _NUMBER, order)


def rotary_order(size: int, rotated: int, back: bool) -> Array:
    order = np.arange(rotated).reshape((-1, 2) if back else (2, -1)).T.ravel()
    return np.concatenate([order, np.arange(rotated, size)])


def _each(name: str, text: str, names: Iterable[str], change: Change) -> Suspect:
    chosen = [*names]
    return Suspect(name, text, edit=lambda values: {each: change(values[each]) for each in chosen})


def _moved(name: str, text: str, sources: Mapping[str, str]) -> Suspect:
    return Suspect(name, text, edit=lambda values: {to: values[source] for to, source in sources.items()})


def _rounded(dtype: np.dtype[Any], array: Array) -> Array:
    return array.astype(dtype).astype(np.float32)


def _leaf(name: str) -> str:
    """As in `q_proj` or `q_proj.bias`."""
    return ".".join(name.removesuffix(".weight").split(".")[-2 if name.endswith(".bias") else -1 :])


def _scopes(names: Collection[str]) -> Iterator[tuple[str, list[str]]]:
    """All of them, and then those of each kind of module, such as the shared experts."""
    kinds: dict[str, list[str]] = {}
    for name in names:
        module = name.removesuffix(".weight").removesuffix(".bias").rpartition(".")[0]
        kinds.setdefault(_NUMBER.sub("*", f"{module}.")[:-1], []).append(name)
    if names:
        yield "", [*names]
    yield from ((f" in `{kind}`", own) for kind, own in kinds.items() if len(kinds) > 1)


def _by_leaf(names: Iterable[str]) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    for name in names:
        found.setdefault(_leaf(name), []).append(name)
    return found


def _single(values: Values, names: Collection[str]) -> Iterator[Suspect]:
    norms = [name for name in names if IS_NORM.search(name) and name.endswith("weight")]
    kinds = {"norms are": norms} | {f"`{leaf}` is": own for leaf, own in _by_leaf(norms).items()}
    # With one kind, its own name says more.
    for subject, own in [*kinds.items()][len(kinds) == 2 :] if norms else ():
        yield _each("norm_offset", f"{subject} 1 too large", own, lambda array: array + 1)
        yield _each("norm_offset", f"{subject} 1 too small", own, lambda array: array - 1)
        yield _each("not_loaded", f"{subject} left at 1", own, np.ones_like)
    if len(_by_leaf(biases := [name for name in names if name.endswith(".bias")])) > 1:
        yield _each("not_loaded", "the biases are dropped", biases, np.zeros_like)
        if attention := [name for name in biases if re.search("attn|attention", name)]:
            yield _each("not_loaded", "the attention's biases are dropped", attention, np.zeros_like)
    for leaf, alike in _by_leaf(names).items():
        for where, own in _scopes(alike):
            yield _each("not_loaded", f"`{leaf}` is dropped{where}", own, np.zeros_like)
            if matrices := [name for name in own if values[name].ndim > 1]:
                yield _each("transposed", f"`{leaf}` is transposed{where}", matrices, _transposed)


def _transposed(array: Array) -> Array:
    return array.swapaxes(-1, -2).reshape(array.shape)


def _swaps(values: Values, names: Collection[str]) -> Iterator[Suspect]:
    """Of two modules that lie side by side and have one shape, with their biases."""
    leaves = _by_leaf(name for name in names if name.endswith(".weight"))
    for (one, own), other in ((a, b[0]) for a, b in combinations(leaves.items(), 2)):
        partners = {name: name.removesuffix(f"{one}.weight") + f"{other}.weight" for name in own}
        alike = [a for a, b in partners.items() if b in values and values[a].shape == values[b].shape]
        for where, chosen in _scopes(alike):
            pairs = [(name, partners[name]) for name in chosen]
            biases = (
                (a.removesuffix("weight") + "bias", b.removesuffix("weight") + "bias") for a, b in pairs
            )
            pairs += [(a, b) for a, b in biases if a in values and b in values]
            text = f"{_word(one)} and {_word(other)} are swapped{where}"
            yield _moved("swapped", text, dict(pairs) | {b: a for a, b in pairs})


def _word(leaf: str) -> str:
    return _WORDS.get(leaf) or (leaf.removesuffix("_proj") if leaf.endswith("_proj") else f"`{leaf}`")


def _regrouped(length: int, shape: tuple[int, ...], axes: tuple[int, ...], flip: bool, array: Array) -> Array:
    """Along its last axis that has this length, or else unchanged."""
    if length not in array.shape:
        return array
    order = np.arange(length).reshape(shape).transpose(axes)
    axis = array.ndim - 1 - array.shape[::-1].index(length)
    return array.take((np.flip(order, 0) if flip else order).ravel(), axis)


def _fused(values: Values, names: Collection[str], heads: int) -> Iterator[Suspect]:
    for where, own in _scopes([name for name in names if re.search("gate_up|input_linear", name)]):
        # Only the fused axis is among those of a bias too, and it is seldom the shorter.
        for length in {size for size in values[own[0]].shape[-2:] if size % 2 == 0}:
            swapped, alternate = (
                f"gate and up are swapped{where}",
                f"gate and up are fused in another order{where}",
            )
            yield _each("swapped", swapped, own, partial(_regrouped, length, (2, -1), (0, 1), True))
            yield _each("swapped", swapped, own, partial(_neighbours_swapped, length))
            for shape in ((2, -1), (-1, 2)):
                yield _each("fused_order", alternate, own, partial(_regrouped, length, shape, (1, 0), False))
    if own := [name for name in names if re.search("qkv|query_key_value|c_attn", name)]:
        length = max(values[own[0]].shape)
        for groups in ((3, heads, -1), (heads, 3, -1)) if length % (3 * heads) == 0 else ():
            change = partial(_regrouped, length, groups, (1, 0, 2), False)
            yield _each("fused_order", "q, k and v are fused in another order", own, change)


def _neighbours_swapped(length: int, array: Array) -> Array:
    apart = _regrouped(length, (-1, 2), (1, 0), True, array)
    return _regrouped(length, (2, -1), (1, 0), False, apart)


def _rotary(values: Values, names: Collection[str], sizes: Mapping[str, Any]) -> Iterator[Suspect]:
    """As a converter permutes rows, which may leave out a bias or a norm."""
    heads, hidden = sizes.get("num_attention_heads"), sizes.get("hidden_size")
    size = sizes.get("head_dim") or (hidden // heads if type(heads) is type(hidden) is int else None)
    if type(size) is not int or size % 2:
        return
    choices = {
        r"[qk]_proj\.": OTHER_ROTARY,
        r"[qk]_proj\.weight": OTHER_ROTARY,
        r"[qk]_(proj|norm)\.": OTHER_ROTARY,
        r"q_proj\.": "q has the other rotary order, and k does not",
        r"k_proj\.": "k has the other rotary order, and q does not",
    }
    groups = {
        tuple(n for n in names if re.search(rf"\b{pattern}", n) and len(values[n]) % size == 0): text
        for pattern, text in reversed(choices.items())
    }
    for (own, text), back in product(groups.items(), (False, True)):
        if own:
            yield _each("rotary_order", text, own, partial(_rows_of_heads, rotary_order(size, size, back)))


def _rows_of_heads(order: Array, array: Array) -> Array:
    return array.reshape(-1, len(order), *array.shape[1:])[:, order].reshape(array.shape)


def _orders(count: int) -> Iterator[tuple[str, list[int]]]:
    numbers = [*range(count)]
    if count > 10:
        as_text = sorted(numbers, key=str)
        for order in (as_text, np.argsort(as_text).tolist()):
            yield "are sorted as text, with 10 before 2", order
    if count > 2:
        yield "are in reverse order", numbers[::-1]
        yield from (("are shifted by one", np.roll(numbers, step).tolist()) for step in (1, -1))
    for a, b in pairwise(numbers):
        yield f"{a} and {b} are swapped", [*numbers[:a], b, a, *numbers[b + 1 :]]


def _renumbered(
    name: str, text: str, names: Collection[str], number: re.Pattern[str], order: list[int]
) -> Iterator[Suspect]:
    def source(each: str) -> str:
        return number.sub(lambda n: str(order[int(n[0])]) if int(n[0]) < len(order) else n[0], each, count=1)

    if all(source(each) in names for each in names):
        yield _moved(name, text, {each: source(each) for each in names})


def _expert_orders(values: Values, names: Collection[str]) -> Iterator[Suspect]:
    apart = {name: int(found[0]) for name in names if (found := _EXPERT.search(name))}
    stacked = [name for name in names if "experts." in name and name not in apart and "shared" not in name]
    count = max(apart.values()) + 1 if apart else len(values[stacked[0]]) if stacked else 0
    for text, order in _orders(count):
        if apart:
            yield from _renumbered("expert_order", f"experts {text}", apart, _EXPERT, order)
        else:
            yield _each("expert_order", f"experts {text}", stacked, partial(np.take, indices=order, axis=0))
