"""The one comparison of configs, for the suite's judge and for `diff`."""

import json
import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from shardcheck.contract.errors import Refusal
from shardcheck.models.configs import COSMETIC, MTP_KEY, Config, meaning
from shardcheck.models.defaults import as_stated, flat
from shardcheck.models.quantisation import MLX_KEY, MODULE_LISTS, QUANTIZATION_KEY
from shardcheck.models.settings import with_defaults

# In place of a setting, why transformers cannot read the config.
UNREADABLE = "unreadable"
# The dtypes whose every value each one holds.
_HOLDS = {
    "float16": {"float16"},
    "bfloat16": {"bfloat16"},
    "float32": {"float16", "bfloat16", "float32"},
    "float64": {"float16", "bfloat16", "float32", "float64"},
}
_METHOD = f"{QUANTIZATION_KEY}.quant_method"
_MODULE_LISTS = tuple(f"{QUANTIZATION_KEY}.{key}" for key in MODULE_LISTS)


class Saved(NamedTuple):
    """A config, and what its meaning takes from the weights beside it."""

    config: Config
    # Of the weights that transformers casts as it loads them, in the order of their names.
    dtypes: Sequence[str] = ()
    # False if the weights are in another system's files, which the config's dtype does not cast.
    is_loaded: bool = True
    has_mtp: bool = False


@dataclass(frozen=True)
class Comparison:
    # Each side's settings, as JSON texts that are equal exactly when the values are.
    a: dict[str, str]
    b: dict[str, str]
    # The keys in which they differ: those that make them two models, and the others.
    different: list[str]
    notes: list[str]


def compare(a: Saved, b: Saved, as_model: bool = False, may_cast: bool = False) -> Comparison:
    """Raises `Refusal` only for a config that is over a limit.

    With `may_cast`, the dtype counts only if it rounds the weights. `as_model` implies it, and leaves how
    the weights are stored, and whether an MTP layer may go, to the caller, who has the tensors.
    """
    first, second = _read_alike(a.config, b.config)
    for values, side in ((first, a), (second, b)):
        # Where the config names none, transformers takes the first weight's.
        if dtype := values.get("dtype") or next((each for each in side.dtypes if each in _HOLDS), None):
            values["dtype"] = dtype
    texts = [{key: text_of(value) for key, value in values.items()} for values in (first, second)]

    def counts(key: str) -> bool:
        name = key.rpartition(".")[2]
        if key == "dtype" and (as_model or may_cast):
            # A quantiser may set float16 for its kernels, which rounds far less than it did itself.
            # The caller, who has the values, looks for those that overflow.
            coded = [values for values in (first, second) if _METHOD in values]
            if as_model and len(coded) == 1 and coded[0].get(key) == "float16":
                return False
            return _rounds(first.get(key), a, b) or _rounds(second.get(key), b, a)
        if name == "dtype" and not key.startswith(QUANTIZATION_KEY):
            # The outer one is given to each nested config on loading.
            return key == "dtype"
        if name == "architectures":
            return key in first and key in second
        if as_model and name == MTP_KEY:
            return _mtp_counts(a, first.get(key), b) or _mtp_counts(b, second.get(key), a)
        if as_model and key.startswith((QUANTIZATION_KEY, f"{MLX_KEY}.")):
            return _METHOD in first and first[_METHOD] == second.get(_METHOD) and key not in _MODULE_LISTS
        return True

    unequal = [key for key in first | second if texts[0].get(key) != texts[1].get(key)]
    different = [*filter(counts, unequal)]
    return Comparison(texts[0], texts[1], different, sorted({*unequal} - {*different}))


def contradictions(stated: Mapping[str, Any], settings: Mapping[str, Any]) -> dict[str, str]:
    """A sentence for each key of which another system's checkpoint says otherwise than these settings."""
    implied, found = {**_implied(settings), **settings}, {}
    for key, own in stated.items():
        theirs = implied.get(key)
        # GGUF keeps a float in 32 bits.
        is_close = (
            isinstance(own, float)
            and isinstance(theirs, int | float)
            and math.isclose(own, theirs, rel_tol=2**-22)
        )
        if theirs not in (None, own) and not is_close:
            says = f"it has no {key}" if own is None else f"it says that {key} is {own!r:.70}"
            found[key] = f"{says}, and the config says {theirs!r:.70}"
    return found


def announces_mtp(config: Config) -> bool:
    """Only what it states: transformers has a default of 1, but builds no such layer by itself."""
    return any(value for key, value in meaning(config).items() if key.rpartition(".")[2] == MTP_KEY)


def holding(dtypes: Iterable[str]) -> str | None:
    """The narrowest dtype that rounds none of these floats."""
    floats = {*dtypes} & _HOLDS.keys()
    return next(name for name, held in _HOLDS.items() if held >= floats) if floats else None


def text_of(value: object) -> str:
    """To JSON's readers, 10000.0 and 10000 are one number."""
    plain = json.loads(json.dumps(value), parse_float=lambda t: int(x) if (x := float(t)).is_integer() else x)
    return json.dumps(plain, sort_keys=True)


def _read_alike(a: Config, b: Config) -> tuple[dict[str, Any], dict[str, Any]]:
    """With the defaults of both or of neither, and without asking for any if the two say the same."""
    if _same_but_for(a, b, {*COSMETIC, "dtype", "torch_dtype"}):
        return as_stated(a), as_stated(b)
    first, second = _read(a), _read(b)
    if isinstance(first, dict) and isinstance(second, dict):
        return flat(first), flat(second)
    if isinstance(first, Refusal) == isinstance(second, Refusal):
        return as_stated(a), as_stated(b)
    one, other = (
        as_stated(config) | ({UNREADABLE: read.message} if isinstance(read, Refusal) else {})
        for config, read in ((a, first), (b, second))
    )
    return one, other


def _same_but_for(a: Config, b: Config, keys: Collection[str]) -> bool:
    first, second = (
        json.dumps({key: json.loads(json.dumps(c[key])) for key in c if key not in keys}, sort_keys=True)
        for c in (a, b)
    )
    return first == second


def _read(config: Config) -> dict[str, Any] | Refusal | None:
    try:
        return with_defaults(config)
    except Refusal as refusal:
        if refusal.code == "limit_exceeded":
            raise
        return refusal


def _rounds(dtype: object, mine: Saved, other: Saved) -> bool:
    """Weights that the other side keeps in a dtype that this one holds lose nothing."""
    held = _HOLDS.get(str(dtype), set())
    return mine.is_loaded and all({*side.dtypes} & _HOLDS.keys() - held for side in (mine, other))


def _mtp_counts(mine: Saved, count: object, other: Saved) -> bool:
    """It may stop announcing layers that it does not hold. It may not announce more, or disown its own."""
    if mine.has_mtp:
        return other.has_mtp or not count
    return not other.has_mtp and announces_mtp(mine.config) and not announces_mtp(other.config)


def _implied(settings: Mapping[str, Any]) -> dict[str, Any]:
    """What a model does where its config has no key."""

    def gain(weight: object) -> float:
        factor = settings.get("factor") if settings.get("rope_type") == "yarn" else 1
        if not (isinstance(weight, int | float) and isinstance(factor, int | float)):
            return 1.0
        return 1 + 0.1 * weight * math.log(max(factor, 1))

    weights = settings.get("mscale"), settings.get("mscale_all_dim")
    return {
        **{"rope_type": "default", "factor": 1.0, "partial_rotary_factor": 1.0, "is_causal": True},
        "attention_factor": gain(weights[0]) / gain(weights[1]) if all(weights) else gain(1),
        "v_head_dim": settings.get("head_dim"),
    }
