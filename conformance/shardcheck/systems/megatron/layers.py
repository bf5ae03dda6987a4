"""Megatron's name for each tensor of a layer, and how tensor parallelism cuts it."""

from collections.abc import Iterator
from typing import NamedTuple

from shardcheck.models.decoder import Attention, LatentAttention, Layer, Linear, Mlp, Moe
from shardcheck.systems.megatron.run import Run
from shardcheck.tensors import views
from shardcheck.tensors.views import View

ROWS, COLUMNS = 0, 1
FUSED_NORMS = {
    "input_layernorm.weight": "self_attention.linear_qkv.layer_norm_weight",
    "pre_mlp_layernorm.weight": "mlp.linear_fc1.layer_norm_weight",
}


class Parameter(NamedTuple):
    name: str
    # A rank has its share of the first, then its share of the second.
    parts: tuple[View, ...]
    # None if every rank has it whole.
    axis: int | None = None
    # The global number of its routed expert. Its name is then the one within that expert.
    expert: int | None = None


def layer_parameters(layer: Layer, run: Run) -> Iterator[Parameter]:
    def norm(name: str, view: View, can_fuse: bool) -> Parameter:
        return Parameter(FUSED_NORMS[name] if run.te and can_fuse else name, (view,))

    attention, mlp = layer.attention, layer.mlp
    yield norm("input_layernorm.weight", layer.attention_norm, isinstance(attention, Attention))
    own = _grouped(attention) if isinstance(attention, Attention) else _latent(attention, run)
    yield from _under("self_attention", own)
    yield norm("pre_mlp_layernorm.weight", layer.mlp_norm, isinstance(mlp, Mlp))
    yield from _under("mlp", _mlp(mlp)) if isinstance(mlp, Mlp) else _moe(mlp)


def _grouped(attention: Attention) -> Iterator[Parameter]:
    def by_kv_head(*three: View) -> View:
        groups = attention.kv_heads
        return views.concat([views.share(one, ROWS, n, groups) for n in range(groups) for one in three])

    q, k, v = attention.q, attention.k, attention.v
    if attention.sinks:
        yield Parameter("core_attention.softmax_offset", (attention.sinks,), ROWS)
    yield from _linear("linear_proj", COLUMNS, attention.o)
    # With more ranks than KV heads, a rank's share is only a part of one group.
    bias = q.bias and k.bias and v.bias and by_kv_head(q.bias, k.bias, v.bias)
    yield from _linear("linear_qkv", ROWS, Linear(by_kv_head(q.weight, k.weight, v.weight), bias))
    for name, norm in (("q", attention.q_norm), ("k", attention.k_norm)):
        if norm:
            yield Parameter(f"{name}_layernorm.weight", (norm,))


def _latent(attention: LatentAttention, run: Run) -> Iterator[Parameter]:
    te, is_cut = run.te, run.cuts_down_projections or not run.te
    yield from _linear("linear_proj", COLUMNS, attention.o)
    for name, down, norm, up in (
        ("q", attention.q_down, attention.q_norm, attention.q_up),
        ("kv", attention.kv_down, attention.kv_norm, attention.kv_up),
    ):
        if down is None or norm is None:
            yield from _linear(f"linear_{name}_proj", ROWS, up)
            continue
        yield from _linear(f"linear_{name}_down_proj", ROWS if is_cut else None, down)
        yield Parameter(
            f"linear_{name}_up_proj.layer_norm_weight" if te else f"{name}_layernorm.weight", (norm,)
        )
        yield from _linear(f"linear_{name}_up_proj", ROWS, up)


def _moe(moe: Moe) -> Iterator[Parameter]:
    yield from _linear("mlp.router", None, moe.router)
    if moe.score_bias:
        yield Parameter("mlp.router.expert_bias", (moe.score_bias,))
    for number, expert in enumerate(moe.experts):
        yield from (Parameter(name, parts, axis, number) for name, parts, axis, _ in _mlp(expert))
    if moe.shared:
        yield from _under("mlp.shared_experts", _mlp(moe.shared))


def _mlp(mlp: Mlp) -> Iterator[Parameter]:
    yield from _linear("linear_fc1", ROWS, mlp.gate, mlp.up)
    yield from _linear("linear_fc2", COLUMNS, mlp.down)


def _linear(module: str, axis: int | None, *parts: Linear) -> Iterator[Parameter]:
    yield Parameter(f"{module}.weight", tuple(part.weight for part in parts), axis)
    if biases := tuple(part.bias for part in parts if part.bias):
        yield Parameter(f"{module}.bias", biases, ROWS if axis == ROWS else None)


def _under(module: str, parameters: Iterator[Parameter]) -> Iterator[Parameter]:
    return (parameter._replace(name=f"{module}.{parameter.name}") for parameter in parameters)
