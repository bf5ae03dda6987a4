"""How vLLM fuses and cuts the modules of one layer."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from shardcheck.contract.errors import Refusal
from shardcheck.models.decoder import Attention, LatentAttention, Linear, Mlp, Moe
from shardcheck.tensors import views
from shardcheck.tensors.views import View

Parameters: TypeAlias = Iterator[tuple[str, View]]


@dataclass(frozen=True)
class Traits:
    """What differs among vLLM's model classes. The defaults are Llama's."""

    embedding: str = "embed_tokens"
    attention: str = "self_attn"
    moe: str = "mlp"
    router: str = "gate"
    # If not the model's.
    router_dtype: str | None = None
    # Each stage has the embedding, the final norm and the head, though it may not use them.
    ends_on_every_stage: bool = False
    can_tie: bool = True
    repeats_kv_heads: bool = True
    needs_an_expert_for_each_tp_rank: bool = False
    needs_experts_on_every_stage: bool = False
    # It asserts this of the experts' size, even where they are not cut.
    experts_divide_by_world: bool = False
    copies_shared_experts: bool = False
    # The module of the experts has the router too, which so has two names.
    experts_hold_router: bool = False
    # In `w13`, gate and up rows take turns.
    interleaves_experts: bool = False
    # If set, TP deals out an expert's rows in whole blocks of so many, and pads the last rank's.
    expert_block: int | None = None


class Part(NamedTuple):
    """A rank within a group."""

    rank: int = 0
    size: int = 1
    # Without it, all parts are equal.
    block: int | None = None

    def of(self, view: View, axis: int = 0) -> View:
        if self.block is None:
            return views.share(view, axis, self.rank, self.size)
        extent = view.shape[axis]
        each = self.block * -(-extent // (self.block * self.size))
        if self.rank * each >= extent:
            dealt = f"dealt {each} at a time in blocks of {self.block}"
            raise Refusal(f"{views.first_name(view)}: {extent} rows, {dealt}, leave rank {self.rank} none")
        return views.pad(views.cut(view, axis, self.rank * each, (self.rank + 1) * each), axis, each)


def attention(module: str, heads: Attention | LatentAttention, tp: Part) -> Parameters:
    if isinstance(heads, LatentAttention):
        yield from _latent(module, heads, tp)
    else:
        # With fewer KV heads than ranks, neighbours hold the same head.
        copies = max(1, tp.size // heads.kv_heads)
        kv = Part(tp.rank // copies, tp.size // copies)
        yield from _fused(f"{module}.qkv_proj", (heads.q, tp), (heads.k, kv), (heads.v, kv))
        if heads.q_norm and heads.k_norm:
            yield f"{module}.q_norm.weight", heads.q_norm
            yield f"{module}.k_norm.weight", heads.k_norm
        if heads.sinks:
            yield f"{module}.sinks", tp.of(heads.sinks)
    yield from _row_parallel(f"{module}.o_proj", heads.o, tp)


def shared_or_dense(module: str, mlp: Mlp, tp: Part) -> Parameters:
    yield from _fused(f"{module}.gate_up_proj", (mlp.gate, tp), (mlp.up, tp))
    yield from _row_parallel(f"{module}.down_proj", mlp.down, tp)


def router(module: str, moe: Moe, traits: Traits) -> Parameters:
    for name, view in _fused(module, (moe.router, Part())):
        yield name, views.cast(view, traits.router_dtype or view.dtype)
    if moe.score_bias:
        yield f"{module}.e_score_correction_bias", moe.score_bias


def experts(module: str, moe: Moe, traits: Traits, tp: Part, ep: Part) -> Parameters:
    """Some whole experts under EP, and otherwise a part of every one."""
    tp = tp._replace(block=traits.expert_block)
    local, part = (_dealt(moe.experts, ep), Part()) if ep.size > 1 else (moe.experts, tp)
    join = views.interleave if traits.interleaves_experts else views.concat
    w13 = [join([part.of(expert.gate.weight), part.of(expert.up.weight)]) for expert in local]
    yield f"{module}.w13_weight", views.stack(w13)
    yield f"{module}.w2_weight", views.stack([part.of(expert.down.weight, 1) for expert in local])
    if biases := [
        join([part.of(e.gate.bias), part.of(e.up.bias)]) for e in local if e.gate.bias and e.up.bias
    ]:
        yield f"{module}.w13_bias", views.stack(biases)
    if biases := [expert.down.bias for expert in local if expert.down.bias]:
        # The ranks' outputs are summed, so only the first may add it.
        bias = views.stack(biases)
        yield f"{module}.w2_bias", views.Zeros(bias.shape, bias.dtype) if part.rank else bias


def _dealt(experts: Sequence[Mlp], ep: Part) -> Sequence[Mlp]:
    """The `linear` placement: the first ranks take one more, if some are spare."""
    each, spare = divmod(len(experts), ep.size)
    start, stop = (rank * each + min(rank, spare) for rank in (ep.rank, ep.rank + 1))
    return experts[start:stop]


def _latent(module: str, heads: LatentAttention, tp: Part) -> Parameters:
    if heads.q_down and heads.q_norm:
        yield from _fused(f"{module}.fused_qkv_a_proj", (heads.q_down, Part()), (heads.kv_down, Part()))
        yield f"{module}.q_a_layernorm.weight", heads.q_norm
        yield from _fused(f"{module}.q_b_proj", (heads.q_up, tp))
    else:
        yield from _fused(f"{module}.kv_a_proj_with_mqa", (heads.kv_down, Part()))
        yield from _fused(f"{module}.q_proj", (heads.q_up, tp))
    yield f"{module}.kv_a_layernorm.weight", heads.kv_norm
    yield from _fused(f"{module}.kv_b_proj", (heads.kv_up, tp))


def _fused(module: str, *parts: tuple[Linear, Part]) -> Parameters:
    """The rank's rows of each in turn."""
    yield f"{module}.weight", views.concat([part.of(linear.weight) for linear, part in parts])
    if biases := [part.of(linear.bias) for linear, part in parts if linear.bias]:
        yield f"{module}.bias", views.concat(biases)


def _row_parallel(module: str, linear: Linear, tp: Part) -> Parameters:
    yield f"{module}.weight", tp.of(linear.weight, 1)
    if linear.bias:
        yield f"{module}.bias", linear.bias
