"""A tiny config for a real one. Rules propose the sizes, and transformers says whether they make a model."""

import json
import math
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any

from shardcheck.contract import limits
from shardcheck.contract.errors import Refusal
from shardcheck.models.configs import Config, meaning
from shardcheck.models.from_transformers import library
from shardcheck.models.from_transformers.keys import Key, changed, entries, role, sizes_in
from shardcheck.models.from_transformers.narrowing import Narrower
from shardcheck.models.from_transformers.needs import USUAL, Needs
from shardcheck.models.from_transformers.shortening import shortened, stacks
from shardcheck.tensors.boxes import Shape

# How weights are packed, where code lies, and who wrote the file.
_DROPPED = ("quantization_config", "compression_config", "auto_map", "_name_or_path", "transformers_version")
_MOST_LAYERS = 1024
_LONG_AXIS = 128
# With more elements than this, cases get slow.
_QUICK = 2**21


def shrink(config: Config, needs: Needs = USUAL) -> dict[str, Any]:
    """Raises `Refusal`, which names the key."""
    dtype = config.get("dtype") or config.get("torch_dtype") or _text_dtype(config) or "float32"
    if dtype not in ("float32", "bfloat16", "float16"):
        raise Refusal(f"dtype: {dtype!r:.40} is not float32, bfloat16 or float16")
    for key, value in entries(config):
        if role(key) == "depth" and max(sizes_in(value), default=0) > _MOST_LAYERS:
            raise Refusal(f"{'.'.join(key)}: {value} layers; the limit is {_MOST_LAYERS}", "limit_exceeded")
    stated = _plain(library.with_class({**config, "dtype": dtype}), dtype)
    # A size that the file leaves out has a default, which is large too.
    full = _plain(_over(library.in_full(stated), stated), dtype)
    for key_heads, most in ((4, _QUICK), (2, limits.MAX_MODEL_ELEMENTS), (1, limits.MAX_MODEL_ELEMENTS)):
        tiny, shapes = _shallow(
            *_narrowed(full, Narrower(full, key_heads, needs.quantised, needs.head_step)), needs.layers
        )
        if _elements(shapes) <= most:
            return _respelled(stated, full, tiny) | {"torch_dtype": dtype}
    raise _too_large(tiny, shapes)


def _shallow(config: Config, shapes: Mapping[str, Shape], step: int) -> tuple[Config, Mapping[str, Shape]]:
    """With fewer layers, if that loses no kind of layer."""
    # Some classes alter their last layer unless the pattern is whole, which may take a few more.
    for spare in range(3):
        with suppress(Refusal):
            short = shortened(config, stacks(shapes), step, spare)
            if _kinds(fewer := _shapes(short)) == _kinds(shapes):
                return short, fewer
    return config, shapes


def _elements(shapes: Mapping[str, Shape]) -> int:
    return sum(map(math.prod, shapes.values()))


def _text_dtype(config: Config) -> Any:
    return meaning(config).get("text_config.dtype")


def _plain(config: Config, dtype: str) -> dict[str, Any]:
    return {
        key: _plain(value, dtype) if isinstance(value, Mapping) else dtype if is_dtype else value
        for key, value in config.items()
        if key not in _DROPPED
        for is_dtype in [key in ("dtype", "torch_dtype")]
    }


def _over(below: Config, above: Config) -> dict[str, Any]:
    both = {
        k: _over(below[k], v)
        for k, v in above.items()
        if isinstance(v, dict) and isinstance(below.get(k), dict)
    }
    # Two spellings of one table would leave it to transformers which counts.
    kept = {k: v for k, v in below.items() if not (k == "rope_parameters" and above.get("rope_scaling"))}
    return {**kept, **above, **both}


def _shapes(config: Config) -> dict[str, Shape]:
    return _built(json.dumps(config, sort_keys=True))[0]


@lru_cache(maxsize=8)
def _built(config: str) -> tuple[dict[str, Shape], dict[str, Any]]:
    """Its tensors' shapes, and the config as the model would save it. Building is most of the cost."""
    model = library.skeleton(json.loads(config))
    shapes = {name: tuple(tensor.shape) for name, tensor in model.state_dict().items()}
    with library.asking("write the config"):
        return shapes, json.loads(model.config.to_json_string())


def _kinds(shapes: Mapping[str, Shape]) -> dict[str, set[Any]]:
    return {name: {*kinds} for name, kinds in stacks(shapes).items()}


def _narrowed(full: Config, narrower: Narrower) -> tuple[dict[str, Any], dict[str, Shape]]:
    before = dict(entries(full))
    changes = {key: value for key, value in narrower.changes.items() if value != before[key]}
    changes, shapes = _accepted(full, changes)
    # Whatever its name, a number that is the length of a long axis is a size. Tables of positions add two.
    axes = {size - more for shape in shapes.values() for size in shape for more in (0, 1, 2)}
    axes -= {size for value in narrower.changes.values() for size in sizes_in(value)}
    rest = {k: v for k, v in before.items() if k not in changes and type(v) is int and v in axes}
    if smaller := {size: narrower.table(size) for size in sorted({*rest.values()}) if size > _LONG_AXIS}:
        more = changes | {key: smaller[size] for key, size in rest.items() if size in smaller}
        with suppress(Refusal):
            changes, shapes = more, _shapes(changed(full, more))
    return changed(full, changes), shapes


def _accepted(full: Config, changes: dict[Key, Any]) -> tuple[dict[Key, Any], dict[str, Shape]]:
    """The changes, or all but one if transformers objects to that."""
    try:
        return changes, _shapes(changed(full, changes))
    except Refusal as refusal:
        reason = str(refusal)
    _check_as_given(full)
    before = dict(entries(full))
    for spared in sorted(changes, key=lambda key: max(sizes_in(before[key]), default=0)):
        fewer = {key: value for key, value in changes.items() if key != spared}
        with suppress(Refusal):
            return fewer, _shapes(changed(full, fewer))
    tried: dict[Key, Any] = {}
    for key, value in changes.items():
        tried[key] = value
        try:
            _shapes(changed(full, tried))
        except Refusal:
            if key[-1] in reason or not any(other[-1] in reason for other in changes):
                break
    raise Refusal(f"{'.'.join(key)}: cannot be made tiny; at {value}, {reason}")


def _check_as_given(full: Config) -> None:
    """If the config itself is at fault, names the key that has no number where one is needed."""
    try:
        _shapes(full)
    except Refusal as refusal:
        defaults = {}
        with suppress(Refusal):
            defaults = dict(entries(library.in_full({"model_type": full["model_type"]})))
        for key, value in entries(full):
            if type(defaults.get(key)) in (int, float) and type(value) not in (int, float):
                raise Refusal(f"{'.'.join(key)}: is {value!r:.40}, and {refusal}") from refusal
        raise


def _too_large(tiny: Config, shapes: Mapping[str, Shape]) -> Refusal:
    name = max(shapes, key=lambda name: math.prod(shapes[name]))
    longest = max(shapes[name])
    sizes = {key: value for key, value in entries(tiny) if type(value) is int and value > 1}
    key = max(sizes, key=lambda key: (longest % sizes[key] == 0, sizes[key] <= longest, sizes[key]))
    return Refusal(
        f"{'.'.join(key)}: cannot be made tiny; at {sizes[key]}, {name} is {list(shapes[name])}, "
        f"and the model has {_elements(shapes)} elements, where the limit is {limits.MAX_MODEL_ELEMENTS}",
        "limit_exceeded",
    )


def _respelled(stated: Config, full: Config, tiny: Config) -> dict[str, Any]:
    """With the keys of the user's file, which their converter reads, unless transformers would alter one."""
    saved, own = as_saved(tiny), _without_defaults(stated, full, tiny)
    with suppress(Refusal):
        if is_stable(own) and meaning(as_saved(own)) == meaning(saved):
            return own
    return saved


def as_saved(config: Config) -> dict[str, Any]:
    return _plain(_built(json.dumps(config, sort_keys=True))[1] | {"torch_dtype": None}, config["dtype"])


def is_stable(config: Config) -> bool:
    """Whether transformers saves each value as it is. If not, a right converter would be accused."""
    theirs = meaning(as_saved(config))
    return all(value in (None, theirs.get(key, value)) for key, value in meaning(config).items())


def _without_defaults(stated: Config, full: Config, tiny: Config) -> dict[str, Any]:
    return {
        key: _without_defaults(stated[key], full[key], value)
        if isinstance(value, dict) and isinstance(stated.get(key), dict)
        else value
        for key, value in tiny.items()
        if key in stated or value != full[key]
    }
