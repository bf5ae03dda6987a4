"""Megatron's name for each role of a layer, and how tensor parallelism cuts it."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from shardcheck.contract.errors import Refusal
from shardcheck.models.roles import Layer, Played
from shardcheck.systems.megatron.run import Run
from shardcheck.tensors import views
from shardcheck.tensors.views import View

ROWS, COLUMNS = 0, 1


class _Module(NamedTuple):
    # In the local spec.
    name: str
    # A rank has its share of the first, then its share of the second.
    roles: tuple[str, ...]
    # None if every rank has it whole.
    axis: int | None = None
    # The linear layer that has this norm in TransformerEngine's spec, if the layer has that one.
    fuses_into: str = ""
    # It is a tensor, with no `.weight`.
    is_bare: bool = False


_QKV, _FC1 = "self_attention.linear_qkv", "mlp.linear_fc1"
_Q_UP, _KV_UP = "self_attention.linear_q_up_proj", "self_attention.linear_kv_up_proj"
_LAYER = (
    _Module("input_layernorm", ("attention_norm",), fuses_into=_QKV),
    _Module("self_attention.core_attention.softmax_offset", ("sinks",), ROWS, is_bare=True),
    _Module("self_attention.linear_proj", ("o",), COLUMNS),
    # Megatron-Bridge's layers put a norm on an output inside the linear layer that gives it.
    _Module("self_attention.linear_proj.post_layernorm", ("attention_output_norm",)),
    _Module(_QKV, ("q", "k", "v"), ROWS),
    _Module("self_attention.q_layernorm", ("q_norm",)),
    _Module("self_attention.k_layernorm", ("k_norm",)),
    _Module("self_attention.linear_q_proj", ("latent_q",), ROWS),
    _Module("self_attention.linear_q_down_proj", ("q_down",), ROWS),
    _Module("self_attention.q_layernorm", ("q_down_norm",), fuses_into=_Q_UP),
    _Module(_Q_UP, ("q_up",), ROWS),
    _Module("self_attention.linear_kv_down_proj", ("kv_down",), ROWS),
    _Module("self_attention.kv_layernorm", ("kv_down_norm",), fuses_into=_KV_UP),
    _Module(_KV_UP, ("kv_up",), ROWS),
    _Module("pre_mlp_layernorm", ("mlp_norm",), fuses_into=_FC1),
    _Module(_FC1, ("gate", "up"), ROWS),
    _Module("mlp.linear_fc2", ("down",), COLUMNS),
    _Module("mlp.linear_fc2.post_layernorm", ("mlp_output_norm",)),
    _Module("mlp.router", ("router",)),
    _Module("mlp.router.expert_bias", ("score_bias",), is_bare=True),
)
_EXPERT = (
    _Module("linear_fc1", ("expert_gate", "expert_up"), ROWS),
    _Module("linear_fc2", ("expert_down",), COLUMNS),
)
_SHARED = (
    _Module("mlp.shared_experts.linear_fc1", ("shared_gate", "shared_up"), ROWS),
    _Module("mlp.shared_experts.linear_fc2", ("shared_down",), COLUMNS),
)
# Around the layer of an MTP module.
MTP_ROLES = {
    "mtp_embedding_norm": "enorm.weight",
    "mtp_hidden_norm": "hnorm.weight",
    "mtp_projection": "eh_proj.weight",
    "mtp_norm": "final_layernorm.weight",
}
FUSED_NORMS = {
    f"{module.name}.weight": f"{module.fuses_into}.layer_norm_weight"
    for module in _LAYER
    if module.fuses_into in (_QKV, _FC1)
}


class Parameter(NamedTuple):
    name: str
    # A rank has its share of the first, then its share of the second.
    parts: tuple[View, ...]
    # None if every rank has it whole.
    axis: int | None = None
    # The global number of its routed expert. Its name is then the one within that expert.
    expert: int | None = None


def layer_parameters(layer: Layer, run: Run, kv_heads: int) -> Iterator[Parameter]:
    """Raises `Refusal` if the layer has a role that Megatron's has no place for."""
    left = {role: view for role, view in layer.played.items() if role not in MTP_ROLES}
    present = {module.name for module in _LAYER if module.roles[0] in left}
    for module in _LAYER:
        if module.roles[0] in ("q_down", "kv_down") and run.te and not run.cuts_down_projections:
            module = module._replace(axis=None)
        for parameter in _take(module, left):
            if module.name == _QKV:
                parameter = parameter._replace(parts=(_by_kv_head(parameter.parts, kv_heads),))
            if run.te and module.fuses_into in present:
                leaf = parameter.name.rpartition(".")[2]
                parameter = parameter._replace(name=f"{module.fuses_into}.layer_norm_{leaf}")
            yield parameter
    for number, expert in enumerate(map(dict, layer.experts)):
        for module in _EXPERT:
            yield from _take(module, expert, number)
        _check_placed(expert)
    for module in _SHARED:
        yield from _take(module, left)
    _check_placed(left)


def _take(module: _Module, left: dict[str, View], expert: int | None = None) -> Iterator[Parameter]:
    name, roles, axis, _, is_bare = module
    if all(map(left.__contains__, roles)):
        yield Parameter(name if is_bare else f"{name}.weight", tuple(map(left.pop, roles)), axis, expert)
        if all(f"{role}.bias" in left for role in roles):
            biases = tuple(left.pop(f"{role}.bias") for role in roles)
            yield Parameter(f"{name}.bias", biases, ROWS if axis == ROWS else None, expert)


def _check_placed(left: Played) -> None:
    for role, view in left.items():
        raise Refusal(f"Megatron's layer has no place for {views.first_name(view)}, whose role is {role}")


def _by_kv_head(qkv: Sequence[View], groups: int) -> View:
    """With more ranks than KV heads, a rank's share is only a part of one group."""
    return views.concat([views.share(one, ROWS, n, groups) for n in range(groups) for one in qkv])
