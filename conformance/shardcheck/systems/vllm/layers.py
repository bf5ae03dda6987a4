"""How vLLM fuses and cuts the modules of one layer."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

from shardcheck.contract.errors import Refusal
from shardcheck.models.roles import Layer, Played, Roles
from shardcheck.tensors import views
from shardcheck.tensors.views import View

Parameters: TypeAlias = Iterator[tuple[str, View]]


@dataclass(frozen=True)
class Traits:
    """What differs among vLLM's model classes. The defaults are Llama's. An architecture states its own."""

    # What the language model's names start with, beside a vision tower.
    prefix: str = ""
    embedding: str = "embed_tokens"
    final_norm: str = "norm"
    attention: str = "self_attn"
    # If not the model's.
    router_dtype: str | None = None
    # Each stage has the embedding, the final norm and the head, though it may not use them.
    ends_on_every_stage: bool = False
    # Likewise, for one of them.
    embedding_on_every_stage: bool = False
    head_on_every_stage: bool = False
    can_tie: bool = True
    # Without a module for it, a tied head gives the embedding no second name.
    has_head: bool = True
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
    # A norm over all heads is cut as the heads are.
    cuts_wide_norms: bool = False
    # A delta net's fused projections have their rows by key head, and not by kind.
    groups_delta_heads: bool = False
    # Parts of names that it changes, with what to.
    renames: Mapping[str, str] = field(default_factory=dict)
    # If set, TP deals out an expert's rows in whole blocks of so many, and pads the last rank's.
    expert_block: int | None = None
    # Zeros pad a rank's rows of each expert to a multiple of this.
    expert_multiple: int = 1

    def renamed(self, name: str) -> str:
        for old, new in {".self_attn.": f".{self.attention}.", **self.renames}.items():
            name = name.replace(old, new)
        return name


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


_ROWS, _COLUMNS = 0, 1
# These become one module, which has the rank's rows of each in turn. Every other keeps its own name.
_FUSED = {
    ("q", "k", "v"): "qkv_proj",
    ("gated_q", "k", "v"): "qkv_proj",
    ("delta_q", "delta_k", "delta_v", "delta_z"): "in_proj_qkvz",
    ("delta_b", "delta_a"): "in_proj_ba",
    ("delta_conv_q", "delta_conv_k", "delta_conv_v"): "conv1d",
    ("mamba_z", "mamba_x", "mamba_b", "mamba_c", "mamba_dt"): "in_proj",
    ("mamba_conv_x", "mamba_conv_b", "mamba_conv_c"): "conv1d",
    ("q_down", "kv_down"): "fused_qkv_a_proj",
    ("gate", "up"): "gate_up_proj",
    ("shared_gate", "shared_up"): "gate_up_proj",
}
# The axis that TP cuts. None if every rank has it whole.
_CUTS: dict[str, int | None] = {
    **dict.fromkeys(("q", "k", "v", "sinks", "latent_q", "q_up", "kv_up"), _ROWS),
    **dict.fromkeys(("gate", "up", "shared_gate", "shared_up"), _ROWS),
    **dict.fromkeys(("o", "down", "shared_down"), _COLUMNS),
    **dict.fromkeys(("attention_norm", "attention_output_norm", "mlp_norm", "mlp_output_norm")),
    **dict.fromkeys(("q_norm", "k_norm", "q_down", "q_down_norm", "kv_down", "kv_down_norm")),
    **dict.fromkeys(("router", "score_bias", "shared_router", "wide_q_norm", "wide_k_norm", "delta_norm")),
    **dict.fromkeys(("gated_q", *(f"delta_{end}" for end in (*"qkvzba", "dt_bias", "a_log"))), _ROWS),
    **dict.fromkeys((f"delta_conv_{end}" for end in "qkv"), _ROWS),
    **dict.fromkeys((f"mamba_{end}" for end in (*"zxbcd", "dt", "dt_bias", "a_log", "norm")), _ROWS),
    **dict.fromkeys((f"mamba_conv_{end}" for end in "xbc"), _ROWS),
    **dict.fromkeys(("delta_out", "mamba_out_proj"), _COLUMNS),
}
_FLOAT32 = ("delta_a_log", "mamba_a_log", "score_bias")


def layer_parameters(layer: Layer, traits: Traits, model: Roles, tp: Part, ep: Part) -> Parameters:
    """Raises `Refusal` if the layer has a role that vLLM's has no place for."""
    played = layer.played
    fused = {role: roles for roles in _FUSED if played.keys() >= {*roles} for role in roles}
    # With fewer KV heads than ranks, neighbours hold the same head.
    copies = max(1, tp.size // model.kv_heads)
    parts = dict.fromkeys(("k", "v", "wide_k_norm"), Part(tp.rank // copies, tp.size // copies))
    if traits.copies_shared_experts and ep.size > tp.size:
        # With TP, DP and EP together, each rank takes its own tokens through a whole copy.
        parts |= dict.fromkeys(("shared_gate", "shared_up", "shared_down"), Part())
    if "mamba_b" in played and model.size("n_groups") == 1:
        # All heads share the one group.
        parts |= dict.fromkeys(("mamba_b", "mamba_c", "mamba_conv_b", "mamba_conv_c"), Part())

    def share(role: str, bias: str) -> View:
        view, axis = played[role + bias], _CUTS[role]
        if role == "router":
            return views.cast(view, traits.router_dtype or view.dtype)
        if role.startswith("wide_") and traits.cuts_wide_norms:
            axis = _ROWS
        view = views.cast(view, "float32") if role in _FLOAT32 else view
        view = view if axis is None or (bias and axis == _COLUMNS) else parts.get(role, tp).of(view, axis)
        return views.Apply(view.shape, view.dtype, view, "-exp", 0) if role == "mamba_a_log" else view

    for key, view in played.items():
        role, name = key.removesuffix(".bias"), views.first_name(view)
        if role not in _CUTS:
            raise Refusal(f"vLLM has no parameter for {name}, whose role is {role}")
        roles, bias = fused.get(role, (role,)), key.removeprefix(role)
        if len({each + bias in played for each in roles}) > 1:
            raise Refusal(f"vLLM fuses {' and '.join(roles)}, and only some of those have a bias")
        if role in fused:
            parent, _, leaf = name.rsplit(".", 2)
            name = f"{parent}.{_FUSED[roles]}.{leaf}"
        if role == roles[0]:
            shares = [share(each, bias) for each in roles]
            if role in ("delta_q", "delta_b") and traits.groups_delta_heads:
                count = model.size("linear_num_key_heads") // tp.size
                shares = [views.share(each, _ROWS, n, count) for n in range(count) for each in shares]
            yield traits.renamed(name), views.concat(shares)
    if layer.experts:
        parent = views.first_name(layer.experts[0]["expert_down"]).partition(".experts.")[0]
        yield from _experts(traits.renamed(f"{parent}.experts.routed_experts"), layer.experts, traits, tp, ep)


def _experts(module: str, experts: Sequence[Played], traits: Traits, tp: Part, ep: Part) -> Parameters:
    """Some whole experts under EP, and otherwise a part of every one."""
    tp = tp._replace(block=traits.expert_block)
    local, part = (_dealt(experts, ep), Part()) if ep.size > 1 else (experts, tp)
    join = views.interleave if traits.interleaves_experts else views.concat
    inputs = [role for role in ("expert_gate", "expert_up") if role in local[0]]

    def share(view: View, axis: int = _ROWS) -> View:
        own = part.of(view, axis)
        return views.pad(own, axis, own.shape[axis] + -own.shape[axis] % traits.expert_multiple)

    def gate_and_up(bias: str) -> View:
        return views.stack([join([share(expert[role + bias]) for role in inputs]) for expert in local])

    yield f"{module}.w13_weight", gate_and_up("")
    yield f"{module}.w2_weight", views.stack([share(expert["expert_down"], _COLUMNS) for expert in local])
    if "expert_up.bias" in local[0]:
        yield f"{module}.w13_bias", gate_and_up(".bias")
    if "expert_down.bias" in local[0]:
        # The ranks' outputs are summed, so only the first may add it.
        bias = views.stack([expert["expert_down.bias"] for expert in local])
        yield f"{module}.w2_bias", views.Zeros(bias.shape, bias.dtype) if part.rank else bias


def _dealt(experts: Sequence[Played], ep: Part) -> Sequence[Played]:
    """The `linear` placement: the first ranks take one more, if some are spare."""
    each, spare = divmod(len(experts), ep.size)
    start, stop = (rank * each + min(rank, spare) for rank in (ep.rank, ep.rank + 1))
    return experts[start:stop]
