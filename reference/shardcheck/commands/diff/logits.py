"""`--engine`: does B, in an engine, compute what A does in transformers?"""

import math
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import psutil
from rich.filesize import decimal

from shardcheck.checkpoints.engine.workers import Workers
from shardcheck.checkpoints.tensors.selection import Selection
from shardcheck.commands.diff.as_model import open_sides
from shardcheck.commands.diff.quantised import Sides, compare_quantised, weight_of
from shardcheck.commands.diff.sample_text import TEXT
from shardcheck.compare.numbers import rounded
from shardcheck.contract.errors import InputError, Refusal
from shardcheck.models.configs import CONFIG_FILE
from shardcheck.opening.formats import open_checkpoint
from shardcheck.opening.models.values import bands
from shardcheck.tensors.dtypes import Array
from shardcheck.tensors.evaluation import Evaluator
from shardcheck.tensors.views import names_in

Engine = Callable[[Path, list[int]], Array]
_RANDOM_TOKENS = 256
_TOKENIZERS = ("tokenizer.json", "tokenizer.model", "vocab.json", "vocab.txt")


class Distance(NamedTuple):
    # The mean Kullback-Leibler divergence, in nats.
    divergence: float
    # The root mean square of the logits' difference, over their own spread. It shows even if all are near 0.
    error: float
    # The share of places with the same top token.
    agreement: float


# What an engine's own arithmetic may add: in float32, and with narrower weights and so narrower activations.
_EXACT, _NARROW = Distance(1e-3, 0.01, 0), Distance(0.01, 0.05, 0)


def compare_logits(paths: tuple[str, str], engine: Engine, workers: Workers) -> dict[str, Any]:
    """The `logits` of schemas/diff.schema.json."""
    a, b = map(Path, paths)
    if not find_spec("transformers"):
        raise InputError("--engine: A runs in transformers, so pip install 'shardcheck[models]'")
    if not (a / CONFIG_FILE).is_file():
        raise InputError(f"--engine: {a} is no local folder for transformers; reshard --as-model writes one")
    if not b.exists():
        raise InputError(f"--engine: {b} is no local file or folder")
    size = 4 * sum(math.prod(each.info.shape) for each in open_checkpoint(a).tensors.values())
    if size * 1.1 > (free := psutil.virtual_memory().available):
        needs = f"A needs {decimal(int(size * 1.1))} of memory in float32, and {decimal(free)} is free"
        raise InputError(f"--engine: {needs}; --as-model compares the weights in little memory")
    from shardcheck.models.from_transformers import library

    with library.asking(f"load {a}"):
        ids, is_text, vocabulary = _tokens(a)
    sides, coded, why_not = _rounding_of(paths, workers)
    advance = workers.progress("Running B in the engine, and then A", size * 3)
    found = engine(b.absolute(), ids)
    if found.ndim != 2 or len(found) != len(ids) or found.shape[1] < vocabulary:
        raise InputError(f"--engine: gave logits of shape {[*found.shape]}, not {[len(ids), vocabulary]}")
    advance(size)
    with library.asking(f"run {a}"):
        original, explained = _in_transformers(a, ids, sides, coded, lambda: advance(size))
    found = found[:, : original.shape[1]]
    beyond = _distance(explained, found)
    rounding, total = Distance(0.0, 0.0, 1.0), beyond
    if explained is not original:
        rounding, total = _distance(original, explained), _distance(original, found)
    is_exact = sides is not None and not coded and {*sides[1].cast_dtypes()} <= {"float32", "float64"}
    floor = _EXACT if is_exact else _NARROW
    limits = {key: getattr(rounding, key) + getattr(floor, key) for key in ("divergence", "error")}
    is_finite = bool(np.isfinite(found).all())
    return {
        "agree": is_finite and all(getattr(beyond, key) <= limit for key, limit in limits.items()),
        "tokens": len(ids),
        "is_text": is_text,
        **({"found": total._asdict(), "beyond": beyond._asdict()} if is_finite else {}),
        "rounding": rounding._asdict(),
        "limits": limits,
        **({"no_allowance": why_not} if why_not else {}),
    }


def _tokens(folder: Path) -> tuple[list[int], bool, int]:
    """Also whether they are a text, and the size of the vocabulary."""
    import transformers

    config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False).get_text_config()
    if is_text := any((folder / name).is_file() for name in _TOKENIZERS):
        ids = transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=False)(TEXT)["input_ids"]
    # A toy tokenizer may know next to none of the text.
    if not (is_text := is_text and len({*ids}) > 64 and max(ids) < config.vocab_size):
        ids = np.random.default_rng(0).integers(config.vocab_size, size=_RANDOM_TOKENS).tolist()
    return (
        ids[: min(getattr(config, "max_position_embeddings", None) or 512, 512)],
        is_text,
        config.vocab_size,
    )


def _rounding_of(paths: tuple[str, str], workers: Workers) -> tuple[Sides | None, Collection[str], str]:
    """The two models and B's rounded weights, or else why not. A wrong weight must not excuse itself."""
    try:
        sides = open_sides(paths)
        entries = compare_quantised(sides, [dict(side.tensors) for side in sides], [], Selection(), workers)
    except (Refusal, InputError):
        return None, (), "--as-model cannot read its weights"
    if any(entry["beyond"] for entry in entries.values()):
        return None, (), "its weights are further from A's than rounding explains; see --as-model"
    return sides, entries, ""


def _in_transformers(
    folder: Path, ids: list[int], sides: Sides | None, coded: Collection[str], done: Callable[[], None]
) -> tuple[Array, Array]:
    """A's logits, and those of A with its weights rounded as B's are."""
    import torch
    import transformers

    transformers.logging.disable_progress_bar()
    options = {"attn_implementation": "eager", "experts_implementation": "eager", "trust_remote_code": False}
    module, loaded = transformers.AutoModelForCausalLM.from_pretrained(
        folder, dtype=torch.float32, output_loading_info=True, **options
    )
    if missing := sorted(loaded["missing_keys"]):
        raise ValueError(f"it lacks {missing[0]}")

    def run() -> Array:
        with torch.no_grad():
            logits: Array = module(input_ids=torch.tensor([ids]), use_cache=False).logits[0].numpy()
        done()
        return logits

    original = run()
    if not np.isfinite(original).all() or not original.std(1).all():
        raise ValueError("its logits are constant or not finite")
    if not sides or not (coded or sides[0].cast_dtypes() != sides[1].cast_dtypes()):
        done()
        return original, original
    held, views = module.state_dict(keep_vars=True), sides[1].model.in_memory
    for name in held.keys() & views:
        with suppress(KeyError):
            values = Evaluator(dict(_as_rounded(sides, coded, {*names_in(views[name])})))(views[name])
            owner, _, leaf = name.rpartition(".")
            # B may have rounded a tied head in another way than the embedding.
            new = torch.tensor(values, dtype=held[name].dtype)
            is_parameter = isinstance(held.pop(name), torch.nn.Parameter)
            setattr(
                module.get_submodule(owner), leaf, torch.nn.Parameter(new, False) if is_parameter else new
            )
    return original, run()


def _as_rounded(sides: Sides, coded: Collection[str], names: Collection[str]) -> Iterator[tuple[str, Array]]:
    for name in names:
        ours, theirs = (weight_of(side, name) for side in sides)
        if ours and theirs:
            weight = theirs if name in coded else ours
            weight = replace(weight, turned=bool(weight.scheme and weight.scheme.turned))
            values = np.concatenate([*weight.read(bands(weight))])
            values = values.reshape([weight.shape[axis] for axis in weight.order]).transpose(weight.order)
            is_half = theirs.dtype in ("bfloat16", "float16")
            yield name, rounded(values, theirs.dtype).astype(np.float32) if is_half else values


@np.errstate(all="ignore")
def _distance(expected: Array, found: Array) -> Distance:
    divergence = errors = squares = 0.0
    for rows in zip(expected, found, strict=True):
        ours, theirs = (row.astype(np.float64) - row.mean(dtype=np.float64) for row in rows)
        errors, squares = errors + np.square(ours - theirs).sum(), squares + np.square(ours).sum()
        ours, theirs = (row - row.max() - np.log(np.exp(row - row.max()).sum()) for row in (ours, theirs))
        divergence += float(np.exp(ours) @ (ours - theirs))
    agreement = float(np.mean(expected.argmax(1) == found.argmax(1)))
    return Distance(max(divergence, 0) / len(found), math.sqrt(errors / squares), agreement)


def with_logits(result: Mapping[str, Any] | None, logits: Mapping[str, Any]) -> dict[str, Any]:
    """`result` is that of comparing the weights too, if that was asked for."""
    result = result or {
        **{"version": 1, "equal": True, "identical": 0},
        **{key: {} for key in ("different", "tolerated", "different_values", "remarks")},
        **{key: [] for key in ("missing", "extra", "hints", "not_compared", "not_covered")},
        "unchecked": ["the weights, settings and tokenizer, beyond what these logits show (add --as-model)"],
    }
    return {**result, "equal": result["equal"] and logits["agree"], "logits": logits}
