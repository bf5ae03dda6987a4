"""The roles that a tensor can play. Forms with names of their own are written against these.

Every matrix is [outputs, inputs], however the model stores it. A role's bias is `ROLE.bias`.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, TypeAlias

from shardcheck.models.sizes import Sizes
from shardcheck.tensors import views
from shardcheck.tensors.views import View

Played: TypeAlias = Mapping[str, View]


class Role(NamedTuple):
    # As `Sizes.shape` reads it.
    shape: str
    is_norm: bool = False
    # For a tensor that holds several roles: each with its expert's number, if any, and its view.
    unpack: Callable[[View], Iterator[tuple[int | None, str, View]]] | None = None
    # For one whose rows are those of several roles, in turn. With `groups`, a size, each group has its share.
    parts: tuple[str, ...] = ()
    groups: str = "1"


def _stacked(*roles: str) -> Callable[[View], Iterator[tuple[int | None, str, View]]]:
    """Experts that are stacked and input-major, in which the outputs of these roles take turns."""

    def unpack(stack: View) -> Iterator[tuple[int | None, str, View]]:
        for expert in range(stack.shape[0]):
            own = views.pick(stack, expert)
            own = views.transpose(own) if len(own.shape) == 2 else own
            for first, role in enumerate(roles):
                yield expert, role, views.cut(own, 0, first, step=len(roles))

    return unpack


_NORM = Role("hidden_size", is_norm=True)
_LATENT_QUERIES = "heads*qk_nope_head_dim+heads*qk_rope_head_dim"
_KEYS, _VALUES = "linear_num_key_heads*linear_key_head_dim", "linear_num_value_heads*linear_value_head_dim"
_INNER, _STATES = "mamba_num_heads*mamba_head_dim", "n_groups*ssm_state_size"


def _fused(name: str, prefix: str, rest: str, **rows: str) -> dict[str, Role]:
    """A role, and one for each part of its rows. `rest` is its other axes."""
    parts = {prefix + part: Role(f"{count} {rest}") for part, count in rows.items()}
    return {name: Role(f"{'+'.join(rows.values())} {rest}", parts=(*parts,)), **parts}


ROLES: dict[str, Role] = {
    "embedding": Role("vocab_size hidden_size"),
    "norm": _NORM,
    "head": Role("vocab_size hidden_size"),
    # Before a layer's attention or MLP, and on what each adds to the residual stream.
    "attention_norm": _NORM,
    "attention_output_norm": _NORM,
    "mlp_norm": _NORM,
    "mlp_output_norm": _NORM,
    "q": Role("heads*head_size hidden_size"),
    # Each query head is followed by its gate.
    "gated_q": Role("2*heads*head_size hidden_size"),
    "k": Role("kv_heads*head_size hidden_size"),
    "v": Role("kv_heads*head_size hidden_size"),
    "o": Role("hidden_size heads*value_size"),
    "q_norm": Role("head_size", is_norm=True),
    "k_norm": Role("head_size", is_norm=True),
    # Over all heads at once.
    "wide_q_norm": Role("heads*head_size", is_norm=True),
    "wide_k_norm": Role("kv_heads*head_size", is_norm=True),
    "qkv": Role("heads*head_size+2*kv_heads*head_size hidden_size", parts=("q", "k", "v")),
    # A gated delta net, in place of attention.
    **_fused("delta_qkv", "delta_", "hidden_size", q=_KEYS, k=_KEYS, v=_VALUES),
    "delta_z": Role(f"{_VALUES} hidden_size"),
    **dict.fromkeys(("delta_b", "delta_a"), Role("linear_num_value_heads hidden_size")),
    "delta_qkvz": Role(
        f"2*{_KEYS}+2*{_VALUES} hidden_size",
        parts=("delta_q", "delta_k", "delta_v", "delta_z"),
        groups="linear_num_key_heads",
    ),
    "delta_ba": Role(
        "2*linear_num_value_heads hidden_size", parts=("delta_b", "delta_a"), groups="linear_num_key_heads"
    ),
    **_fused("delta_conv1d", "delta_conv_", "1 linear_conv_kernel_dim", q=_KEYS, k=_KEYS, v=_VALUES),
    **dict.fromkeys(("delta_dt_bias", "delta_a_log"), Role("linear_num_value_heads")),
    # It multiplies by its weight alone, whatever the model's other norms do.
    "delta_norm": Role("linear_value_head_dim", is_norm=True),
    "delta_out": Role(f"hidden_size {_VALUES}"),
    # A Mamba-2 mixer, in place of attention.
    **_fused(
        "mamba_in_proj",
        "mamba_",
        "hidden_size",
        z=_INNER,
        x=_INNER,
        b=_STATES,
        c=_STATES,
        dt="mamba_num_heads",
    ),
    **_fused("mamba_conv1d", "mamba_conv_", "1 conv_kernel", x=_INNER, b=_STATES, c=_STATES),
    **dict.fromkeys(("mamba_dt_bias", "mamba_a_log", "mamba_d"), Role("mamba_num_heads")),
    "mamba_norm": Role(_INNER),
    "mamba_out_proj": Role(f"hidden_size {_INNER}"),
    # One learnt logit for each head.
    "sinks": Role("heads"),
    # MLA. Without a query rank, `latent_q` is the whole projection.
    "latent_q": Role(f"{_LATENT_QUERIES} hidden_size"),
    "q_down": Role("q_lora_rank hidden_size"),
    "q_down_norm": Role("q_lora_rank", is_norm=True),
    "q_up": Role(f"{_LATENT_QUERIES} q_lora_rank"),
    "kv_down": Role("kv_lora_rank+qk_rope_head_dim hidden_size"),
    "kv_down_norm": Role("kv_lora_rank", is_norm=True),
    "kv_up": Role("heads*qk_nope_head_dim+heads*v_head_dim kv_lora_rank"),
    "gate": Role("intermediate_size hidden_size"),
    "up": Role("intermediate_size hidden_size"),
    "gate_up": Role("2*intermediate_size hidden_size", parts=("gate", "up")),
    "down": Role("hidden_size intermediate_size"),
    "router": Role("num_experts hidden_size"),
    # Added to the scores when experts are chosen, and not to their weights.
    "score_bias": Role("num_experts"),
    "expert_gate": Role("expert_width hidden_size"),
    "expert_up": Role("expert_width hidden_size"),
    "expert_down": Role("hidden_size expert_width"),
    "stacked_gate_up": Role(
        "num_experts hidden_size 2*expert_width", unpack=_stacked("expert_gate", "expert_up")
    ),
    "stacked_gate_up_bias": Role(
        "num_experts 2*expert_width", unpack=_stacked("expert_gate.bias", "expert_up.bias")
    ),
    "stacked_down": Role("num_experts expert_width hidden_size", unpack=_stacked("expert_down")),
    "stacked_down_bias": Role("num_experts hidden_size", unpack=_stacked("expert_down.bias")),
    "shared_gate": Role("shared_width hidden_size"),
    "shared_up": Role("shared_width hidden_size"),
    "shared_down": Role("hidden_size shared_width"),
    # Scales the shared expert's output.
    "shared_router": Role("1 hidden_size"),
    # What a layer that predicts one more token has besides.
    "mtp_embedding_norm": _NORM,
    "mtp_hidden_norm": _NORM,
    "mtp_projection": Role("hidden_size 2*hidden_size"),
    "mtp_norm": _NORM,
}


@dataclass(frozen=True)
class Conventions:
    """What the weights mean, which neither their names nor their shapes show. The defaults are Llama's."""

    # An RMS norm multiplies by its weight plus this.
    norm_offset: Literal[0, 1] = 0
    # RoPE turns row i of a head with row i + half, or with its neighbour. MLA goes by its config instead.
    rotary: Literal["halves", "neighbours"] = "halves"


@dataclass(frozen=True)
class Layer:
    played: dict[str, View] = field(default_factory=dict)
    experts: list[dict[str, View]] = field(default_factory=list)


@dataclass(frozen=True)
class Roles:
    """A model's tensors, every one of them, by role."""

    # Those outside the layers.
    ends: Played
    layers: tuple[Layer, ...]
    mtp: tuple[Layer, ...]
    heads: int
    kv_heads: int
    conventions: Conventions
    # What its architecture states for a system, by the system's name.
    systems: Mapping[str, Mapping[str, Any]]
    # For the sizes that no shape shows, such as a mixer's heads.
    size: Sizes = field(compare=False)
    # Tensors that systems carry as they are, such as a vision tower's, by their names.
    carried: Played = field(default_factory=dict)

    @property
    def tied(self) -> bool:
        return self.ends["head"] == self.ends["embedding"]

    def has(self, role: str) -> bool:
        return any(role in layer.played for layer in self.layers)

    @property
    def expert_count(self) -> int:
        return max(len(layer.experts) for layer in self.layers)
