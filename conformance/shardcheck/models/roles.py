"""The roles that a tensor can play. Forms with names of their own are written against these.

Every matrix is [outputs, inputs], however the model stores it. A role's bias is `ROLE.bias`.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, TypeAlias

from shardcheck.tensors import views
from shardcheck.tensors.views import View

Played: TypeAlias = Mapping[str, View]


class Role(NamedTuple):
    # As `Sizes.shape` reads it.
    shape: str
    is_norm: bool = False
    # For a tensor that holds several roles: each with its expert's number, if any, and its view.
    unpack: Callable[[View], Iterator[tuple[int | None, str, View]]] | None = None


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

    @property
    def tied(self) -> bool:
        return self.ends["head"] == self.ends["embedding"]

    @property
    def expert_count(self) -> int:
        return max(len(layer.experts) for layer in self.layers)
