"""Every form and every extra, by name. A system's layout is imported only when its form is asked for."""

from collections.abc import Mapping
from functools import cache
from pkgutil import resolve_name

from shardcheck.contract.errors import InputError
from shardcheck.contract.plugins import load_plugins
from shardcheck.forms.description import Extra, FormKind
from shardcheck.forms.lora import LORA
from shardcheck.forms.optimizer import OPTIMIZER
from shardcheck.forms.quant import QUANT

_BUILT_IN = {
    "hf": "hf.layout:HF",
    "hf-stacked": "hf.layout:HF_STACKED",
    "dcp": "dcp.layout:DCP",
    "verl-fsdp": "fsdp.layout:VERL_FSDP",
    "zero2": "zero.layout:ZERO2",
    "zero3": "zero.layout:ZERO3",
    "zero2-parallel": "zero.parallel_layout:ZERO2_PARALLEL",
    "zero3-parallel": "zero.parallel_layout:ZERO3_PARALLEL",
    "zero-universal": "zero.layout:UNIVERSAL",
    "vllm": "vllm.layout:VLLM",
    "megatron": "megatron.layout:MEGATRON",
    "megatron-dist": "megatron.layout:MEGATRON_DIST",
    "gguf": "gguf.layout:GGUF",
    "any": "anything.layout:ANY",
}
# In the order in which they are attached to a model.
EXTRAS: dict[str, Extra] = {"quant": QUANT, "optimizer": OPTIMIZER, "adapter": LORA}
_added: dict[str, FormKind] = {}


def is_form(name: str) -> bool:
    return name in _BUILT_IN or name in added_forms()


def form_names() -> list[str]:
    return [*_BUILT_IN, *added_forms()]


@cache
def form_kind(name: str) -> FormKind:
    kind: FormKind = (
        resolve_name(f"shardcheck.systems.{_BUILT_IN[name]}") if name in _BUILT_IN else added_forms()[name]
    )
    return kind


def added_forms() -> Mapping[str, FormKind]:
    load_plugins()
    return _added


def register_form(kind: FormKind) -> None:
    if kind.name in _BUILT_IN or kind.name in _added:
        raise InputError(f"there is a form {kind.name!r} already")
    _added[kind.name] = kind
