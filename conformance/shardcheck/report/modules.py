"""A model's tensors, gathered by module: one name for all layers, experts and ranks."""

import re

_HOLDER = re.compile(r"^(rank\d+/)?(model\d+\.)?")
# Megatron numbers its experts as in linear_fc1.weight3.
_NUMBER = re.compile(r"(?:(?<=\.)|(?<=\.weight)|(?<=\.bias))[0-9]{1,6}(?=\.|$)")


def module_of(name: str) -> str:
    return _NUMBER.sub("*", _HOLDER.sub("", name))


def layer_of(name: str) -> int | None:
    return int(found[0]) if (found := _NUMBER.search(name)) else None
