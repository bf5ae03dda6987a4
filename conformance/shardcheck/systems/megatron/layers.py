"""Megatron's name for each role of a layer, and how tensor parallelism cuts it."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from shardcheck.contract.errors import Refusal
from shardcheck.models.roles import Layer, Played, Roles
from shardcheck.systems.megatron.checks import stated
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
    # What torch_dist calls each of its roles, if it stores them apart.
    apart: tuple[str, ...] = ()


_QKV, _FC1 = "self_attention.linear_qkv", "mlp.linear_fc1"
_Q_UP, _KV_UP = "self_attention.linear_q_up_proj", "self_attention.linear_kv_up_proj"
_DELTA_IN, _MAMBA_IN = "self_attention.in_proj", "mixer.in_proj"
_DELTA_PARTS = ("query", "key", "value", "z", "beta", "alpha")


def _each(prefix: str, ends: Iterable[str]) -> tuple[str, ...]:
    return tuple(prefix + end for end in ends)


# The first whose roles are all there takes them.
_LAYER = (
    _Module("input_layernorm", ("attention_norm",), fuses_into=_QKV),
    _Module("self_attention.dt_bias", ("delta_dt_bias",), ROWS, is_bare=True),
    _Module("self_attention.A_log", ("delta_a_log",), ROWS, is_bare=True),
    _Module(_DELTA_IN, _each("delta_", "qkvzba"), ROWS, apart=_DELTA_PARTS),
    _Module("self_attention.conv1d", _each("delta_conv_", "qkv"), ROWS, apart=_DELTA_PARTS[:3]),
    _Module("self_attention.out_norm", ("delta_norm",)),
    _Module("self_attention.out_proj", ("delta_out",), COLUMNS),
    *(
        _Module(f"mixer.{end}", (f"mamba_{end.lower()}",), ROWS, is_bare=True)
        for end in ("dt_bias", "A_log", "D")
    ),
    _Module(_MAMBA_IN, _each("mamba_", (*"zxbc", "dt")), ROWS, apart=(*"zxBC", "dt")),
    _Module("mixer.conv1d", _each("mamba_conv_", "xbc"), ROWS, apart=(*"xBC",)),
    _Module("mixer.norm", ("mamba_norm",), ROWS),
    _Module("mixer.out_proj", ("mamba_out_proj",), COLUMNS),
    _Module("self_attention.core_attention.softmax_offset", ("sinks",), ROWS, is_bare=True),
    _Module("self_attention.linear_proj", ("o",), COLUMNS),
    # Megatron-Bridge's layers put a norm on an output inside the linear layer that gives it.
    _Module("self_attention.linear_proj.post_layernorm", ("attention_output_norm",)),
    _Module(_QKV, ("q", "k", "v"), ROWS),
    _Module(_QKV, ("gated_q", "k", "v"), ROWS),
    _Module("self_attention.q_layernorm", ("wide_q_norm",)),
    _Module("self_attention.k_layernorm", ("wide_k_norm",)),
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
    _Module(_FC1, ("up",), ROWS),
    _Module("mlp.linear_fc2", ("down",), COLUMNS),
    _Module("mlp.linear_fc2.post_layernorm", ("mlp_output_norm",)),
    _Module("mlp.router", ("router",)),
    _Module("mlp.router.expert_bias", ("score_bias",), is_bare=True),
)
_EXPERT = (
    _Module("linear_fc1", ("expert_gate", "expert_up"), ROWS),
    _Module("linear_fc1", ("expert_up",), ROWS),
    _Module("linear_fc2", ("expert_down",), COLUMNS),
)
_SHARED = (
    _Module("mlp.shared_experts.linear_fc1", ("shared_gate", "shared_up"), ROWS),
    _Module("mlp.shared_experts.linear_fc1", ("shared_up",), ROWS),
    _Module("mlp.shared_experts.linear_fc2", ("shared_down",), COLUMNS),
    _Module("mlp.shared_experts.gate_weight", ("shared_router",), is_bare=True),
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
    # What torch_dist calls each of its parts, if it stores them apart.
    apart: tuple[str, ...] = ()


def layer_parameters(layer: Layer, run: Run, roles: Roles) -> Iterator[Parameter]:
    """Raises `Refusal` if the layer has a role that Megatron's has no place for."""
    left = {role: view for role, view in layer.played.items() if role not in MTP_ROLES}
    present = {module.name for module in _LAYER if module.roles[0] in left}
    if "delta_norm" in left and (offset := roles.conventions.norm_offset):
        # Megatron builds it as it does every other norm.
        norm = left["delta_norm"]
        left["delta_norm"] = views.Apply(norm.shape, norm.dtype, norm, "add", -offset)
    for module in _LAYER:
        if module.fuses_into == _QKV:
            module = module._replace(fuses_into=min(present & {_DELTA_IN, _MAMBA_IN}, default=_QKV))
        if module.roles[0].startswith("wide_") and stated(roles, "cuts_wide_norms"):
            module = module._replace(axis=ROWS)
        if module.roles[0] in ("q_down", "kv_down") and run.te and not run.cuts_down_projections:
            module = module._replace(axis=None)
        for parameter in _take(module, left):
            if module.name == _QKV:
                parameter = parameter._replace(
                    parts=(_by_kv_head(parameter.parts, roles, "gated_q" in module.roles),)
                )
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
    name, roles, axis, _, is_bare, apart = module
    if all(map(left.__contains__, roles)):
        yield Parameter(
            name if is_bare else f"{name}.weight", tuple(map(left.pop, roles)), axis, expert, apart
        )
        if all(f"{role}.bias" in left for role in roles):
            biases = tuple(left.pop(f"{role}.bias") for role in roles)
            yield Parameter(f"{name}.bias", biases, ROWS if axis == ROWS else None, expert, apart)


def _check_placed(left: Played) -> None:
    for role, view in left.items():
        raise Refusal(f"Megatron's layer has no place for {views.first_name(view)}, whose role is {role}")


def _by_kv_head(qkv: Sequence[View], roles: Roles, is_gated: bool) -> View:
    """With more ranks than KV heads, a rank's share is only a part of one group."""
    if is_gated:
        # A group has all its queries, and then all their gates.
        halves = [views.share(qkv[0], ROWS, n, 2 * roles.heads) for n in range(2 * roles.heads)]
        qkv = [views.concat(halves[::2]), views.concat(halves[1::2]), *qkv[1:]]
    groups = roles.kv_heads
    return views.concat([views.share(one, ROWS, n, groups) for n in range(groups) for one in qkv])
