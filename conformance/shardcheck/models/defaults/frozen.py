"""Reading a built-in architecture's config as transformers does, without transformers.

scripts/freeze_defaults.py writes the data, and a test holds the data and these rules to the real library.
"""

import json
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeAlias

from shardcheck.contract.errors import Refusal

Table: TypeAlias = dict[str, Any]

DATA_FILE = Path(__file__).with_name("defaults.json")
_FULL, _SLIDING, _LINEAR = "full_attention", "sliding_attention", "linear_attention"
_OLD_LAYER_TYPES = {"attention": _FULL, "mamba": _LINEAR}


@cache
def data() -> Table:
    return dict(json.loads(DATA_FILE.read_bytes()))


def knows(model_type: object) -> bool:
    return isinstance(model_type, str) and model_type in data()["models"]


def filled(config: Table, model_type: str) -> Table:
    """Changes the tables inside `config`. Raises `Refusal`."""
    known = data()["models"][model_type]
    for keys, wrong, right in (
        (known["only_int"], float, "an integer"),
        (known["only_float"], int, "a float"),
    ):
        for key in (key for key in keys if type(config.get(key)) is wrong):
            raise Refusal(f"{key}: is {config[key]}, and transformers takes only {right}", "invalid_document")
    own = {key: config.get(key, default) for key, default in known["defaults"].items()}
    rest = {key: value for key, value in config.items() if key not in own and key not in data()["generation"]}
    try:
        for key, kind in known["parts"].items():
            own[key] = filled(own[key] or {}, kind)
        for derive in _DERIVED.get(model_type, ()):
            derive(own, rest)
        if "rope_parameters" in own:
            (_rope_by_layer if isinstance(known["rope_theta"], dict) else _rope)(own, rest, known)
        if own.get("layer_types"):
            own["layer_types"] = [_OLD_LAYER_TYPES.get(kind, kind) for kind in own["layer_types"]]
    except (TypeError, ValueError, AttributeError, ZeroDivisionError) as error:
        raise Refusal(_nonsense(own, known) or f"the config makes no sense: {error}") from error
    # A key that the class does not declare is set last, so an alias beats the declared spelling.
    pairs = (*own.items(), *rest.items(), ("model_type", model_type))
    return {known["aliases"].get(key, key): value for key, value in pairs}


def _nonsense(own: Table, known: Table) -> str | None:
    sizes = (key for key in known["only_int"] if known["defaults"][key] and not key.endswith("_token_id"))
    key = next((key for key in sizes if not (own[key] and isinstance(own[key], int | list))), None)
    return key and f"{key}: {own[key]!r:.40} is not a size"


def _rope(own: Table, rest: Table, known: Table) -> None:
    """`rope_scaling` replaces the whole of `rope_parameters`, its base too."""
    table = own["rope_parameters"] = rest.pop("rope_scaling", None) or own["rope_parameters"] or {}
    table.setdefault("rope_theta", rest.pop("rope_theta", known["rope_theta"]))
    if (share := rest.pop("partial_rotary_factor", None)) is not None:
        table.setdefault("partial_rotary_factor", share)
    _complete(table, own, known)


def _rope_by_layer(own: Table, rest: Table, known: Table) -> None:
    """Gemma 3 scales only its layers of full attention, and gives the others a base of their own."""
    scaling = rest.pop("rope_scaling", None) or {}
    tables = own["rope_parameters"] = own["rope_parameters"] or {}
    for kind, key, base in ((_FULL, "rope_theta", "global"), (_SLIDING, "rope_local_base_freq", "local")):
        table = tables[kind] = (tables.get(kind) or {"rope_type": "default"}) | (
            scaling if kind == _FULL else {}
        )
        table.setdefault("rope_theta", rest.pop(key, known["rope_theta"][base]))
        if kind in own["layer_types"]:
            _complete(table, own, known)


def _complete(table: Table, own: Table, known: Table) -> None:
    if table.setdefault("rope_type", table.get("type", "default")) == "default":
        table["rope_type"] = known["rope_type"]
    if table["rope_type"] in ("llama3", "yarn", "longrope"):
        table.setdefault("original_max_position_embeddings", own.get("max_position_embeddings"))


def _unless_set(own: Table, key: str, value: Callable[[], Any]) -> None:
    if own[key] is None:
        own[key] = value()


def _kv_heads(own: Table, rest: Table) -> None:
    _unless_set(own, "num_key_value_heads", lambda: own["num_attention_heads"])


def _window(own: Table, rest: Table) -> None:
    if not own["use_sliding_window"]:
        own["sliding_window"] = None


def _late_layers_slide(own: Table, rest: Table) -> None:
    def kind(layer: int) -> str:
        return _SLIDING if own["sliding_window"] is not None and layer >= own["max_window_layers"] else _FULL

    _unless_set(own, "layer_types", lambda: [*map(kind, range(own["num_hidden_layers"]))])


def _full_every(own: Table, period: Callable[[], int], others: str) -> None:
    if own["layer_types"] is None:
        step = period()
        own["layer_types"] = [others if (n + 1) % step else _FULL for n in range(own["num_hidden_layers"])]


def _dense_layers(own: Table, rest: Table) -> None:
    _unless_set(own, "mlp_only_layers", list)


def _deepseek_v3(own: Table, rest: Table) -> None:
    own["qk_head_dim"] = own["qk_nope_head_dim"] + own["qk_rope_head_dim"]
    own["head_dim"] = own["qk_rope_head_dim"]


def _gemma3(own: Table, rest: Table) -> None:
    period = own["_sliding_window_pattern"] = rest.get("sliding_window_pattern", 6)
    _full_every(own, lambda: period, _SLIDING)
    if own["use_bidirectional_attention"]:
        own["sliding_window"] -= own["sliding_window"] % 2


def _glm4_moe(own: Table, rest: Table) -> None:
    rest.setdefault("partial_rotary_factor", 0.5)


def _gpt_oss(own: Table, rest: Table) -> None:
    _full_every(own, lambda: 2, _SLIDING)
    yarn = {"rope_type": "yarn", "factor": 32.0, "truncate": False, "original_max_position_embeddings": 4096}
    _unless_set(own, "rope_parameters", lambda: yarn)


def _qwen3_next(own: Table, rest: Table) -> None:
    rest.setdefault("partial_rotary_factor", 0.25)
    _full_every(own, lambda: rest.pop("full_attention_interval", 4), _LINEAR)


# The defaults that follow from other settings. Each takes the declared settings, and the config's others.
_DERIVED: dict[str, tuple[Callable[[Table, Table], None], ...]] = {
    "deepseek_v3": (_kv_heads, _deepseek_v3),
    "gemma3_text": (_gemma3,),
    "glm4_moe": (_glm4_moe,),
    "gpt_oss": (_gpt_oss,),
    "llama": (_kv_heads,),
    "qwen2": (_kv_heads, _window, _late_layers_slide),
    "qwen3": (_kv_heads, _window, _late_layers_slide),
    "qwen3_moe": (_window, _dense_layers),
    "qwen3_next": (_dense_layers, _qwen3_next),
    "qwen3_vl_text": (_kv_heads,),
}
