"""Walking a config, and telling from a key's name what its number counts."""

import re
from collections.abc import Iterator, Mapping
from typing import Any, TypeAlias

from shardcheck.models.configs import Config

# The way to a value, through nested tables.
Key: TypeAlias = tuple[str, ...]

# The first that matches gives the role. The empty one is for numbers that only look like sizes.
_ROLES = {
    "token": r"token_(id|index)s?$|^(bos|eos|pad|unk|mask)_index$|suppress_tokens$",
    "": r"multiple_of|divisible|window|chunk|kernel|stride|patch|image|block_size|group_size|position|merge"
    # llama.cpp turns an indexer's heads by a Hadamard matrix of at least 64.
    r"|pool|^rotary_dim$|^index_head_dim$",
    "vocabulary": r"vocab(_size|$)",
    "depth": r"^(n|(\w+_)?num(_hidden|_encoder|_decoder)?|encoder|decoder)_layers?$|^depth$|^num_blocks$",
    "kv_heads": r"(key_value|kv|key|kv_n)_heads$|query_groups$",
    "heads": r"heads(_per_layer)?$|^n_head$",
    "head_size": r"head_?(dim|size)$|(d|dim)_head$|^d_kv$|^kv_channels$",
    "chosen": r"experts_per_tok|^moe_(top_?)?k$|^top_k_experts$",
    "experts": r"(num|n)_(local_|routed_)?experts$|expert_num$",
    "expert_groups": r"^(n|num_expert)_group$",
    "hidden": r"^(hidden_size|d_model|n_embd|emb_dim)$",
    "width": r"(size|dims?|width|rank|channels?|_ff|^dff|inner|d_state|d_ssm)"
    r"(_mlp|_global|_per_layer_input)?$",
}


def role(key: Key) -> str:
    return next((name for name, pattern in _ROLES.items() if re.search(pattern, key[-1])), "")


def entries(config: Config, above: Key = ()) -> Iterator[tuple[Key, Any]]:
    for name, value in config.items():
        if isinstance(value, Mapping):
            yield from entries(value, (*above, name))
        else:
            yield (*above, name), value


def sections(config: Config) -> list[dict[Key, Any]]:
    """The entries of each part that has a hidden size or layers of its own, the language model first."""
    flat = dict(entries(config))
    parts: dict[Key, dict[Key, Any]] = {(): {}}
    parts |= {key[:-1]: {} for key, v in flat.items() if role(key) in ("hidden", "depth") and sizes_in(v)}
    for key, value in flat.items():
        parts[max((part for part in parts if key[: len(part)] == part), key=len)][key] = value
    return [parts[part] for part in sorted(parts, key=lambda part: part != ("text_config",))]


def sizes_in(value: Any) -> list[int]:
    """A size may be given once, or for each layer."""
    return [
        item for item in (value if isinstance(value, list) else [value]) if type(item) is int and item > 0
    ]


def changed(config: Config, changes: Mapping[Key, Any]) -> dict[str, Any]:
    result = dict(config)
    for (name, *rest), value in changes.items():
        result[name] = changed(result.get(name) or {}, {tuple(rest): value}) if rest else value
    return result
