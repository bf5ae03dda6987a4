"""The sizes that a config gives or implies, by the names that tables of tensors use for them."""

import math
from collections.abc import Callable
from typing import Any

from shardcheck.contract.errors import Refusal
from shardcheck.models.configs import MTP_KEY, Config, meaning
from shardcheck.models.defaults import flat, with_frozen_defaults
from shardcheck.tensors.boxes import Shape


class Sizes:
    """`section` is the text model's table, if the config nests it. Keys are spelled as `meaning` does."""

    def __init__(self, config: Config, section: str = "") -> None:
        self._values, self._section = meaning(config), f"{section}." * bool(section)
        if full := with_frozen_defaults(config):
            # transformers builds no MTP layer by itself, so a model has those that its config states.
            self._values = flat(full) | {MTP_KEY: self._values.get(MTP_KEY)}
        # Nemotron-H has only an item for each layer.
        if kinds := self.get("layers_block_type") or self.get("hybrid_override_pattern"):
            self._values.setdefault("num_hidden_layers", len(kinds))
        self._shapes: dict[str, Shape] = {}

    def get(self, key: str, default: Any = None) -> Any:
        value = self._values.get(self._section + key, self._values.get(key))
        return default if value is None else value

    def __call__(self, key: str, default: int | None = None, least: int = 1) -> int:
        """A key of the config, or one of `_IMPLIED`. Raises `Refusal`."""
        if key in _IMPLIED:
            return _IMPLIED[key](self)
        value = self.get(key, default)
        if type(value) is not int or value < least:
            problem = "is missing" if value is None else f"{value!r:.40} is not a size"
            raise Refusal(f"{key}: {problem}", "invalid_document")
        return value

    def shape(self, axes: str) -> Shape:
        """Each word is an axis, and is a sum of products: `2*heads*head_size+4 hidden_size`."""
        if axes not in self._shapes:
            self._shapes[axes] = tuple(sum(map(self._product, axis.split("+"))) for axis in axes.split())
        return self._shapes[axes]

    def _product(self, text: str) -> int:
        return math.prod(int(word) if word.isdigit() else self(word) for word in text.split("*"))


def _kv_heads(size: Sizes) -> int:
    if size("heads") % (kv_heads := size("num_key_value_heads", size("heads"))):
        raise Refusal(f"num_key_value_heads: {kv_heads} does not divide {size('heads')}", "invalid_document")
    return kv_heads


_IMPLIED: dict[str, Callable[[Sizes], int]] = {
    "heads": lambda size: size("num_attention_heads"),
    "kv_heads": _kv_heads,
    "head_size": lambda size: size("head_dim", size("hidden_size") // size("heads")),
    "value_size": lambda size: size("v_head_dim") if size.get("kv_lora_rank") else size("head_size"),
    "expert_width": lambda size: size("moe_intermediate_size", size.get("intermediate_size")),
    "shared_width": lambda size: (
        size.get("shared_expert_intermediate_size")
        or size.get("moe_shared_expert_intermediate_size")
        or size("n_shared_experts", size.get("num_shared_experts")) * size("expert_width")
    ),
}
