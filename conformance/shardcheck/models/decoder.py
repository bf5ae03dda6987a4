"""The parts of a decoder, by what they do. Forms with names of their own are written against these.

Every matrix is [outputs, inputs], however the model stores it.
"""

from dataclasses import dataclass

from shardcheck.tensors.views import View


@dataclass(frozen=True, slots=True)
class Linear:
    weight: View
    bias: View | None = None


@dataclass(frozen=True)
class Attention:
    q: Linear
    k: Linear
    v: Linear
    o: Linear
    heads: int
    kv_heads: int
    q_norm: View | None = None
    k_norm: View | None = None
    # One learnt logit for each head.
    sinks: View | None = None


@dataclass(frozen=True)
class LatentAttention:
    """MLA. Without a query rank there is no `q_down` or `q_norm`, and `q_up` is the whole projection."""

    q_down: Linear | None
    q_norm: View | None
    q_up: Linear
    kv_down: Linear
    kv_norm: View
    kv_up: Linear
    o: Linear
    heads: int


@dataclass(frozen=True, slots=True)
class Mlp:
    gate: Linear
    up: Linear
    down: Linear


@dataclass(frozen=True)
class Moe:
    router: Linear
    experts: tuple[Mlp, ...]
    shared: Mlp | None = None
    # Added to the scores when experts are chosen, and not to their weights.
    score_bias: View | None = None


@dataclass(frozen=True)
class Layer:
    attention_norm: View
    attention: Attention | LatentAttention
    mlp_norm: View
    mlp: Mlp | Moe


@dataclass(frozen=True)
class Mtp:
    """A layer that predicts one more token."""

    embedding_norm: View
    hidden_norm: View
    projection: View
    layer: Layer
    norm: View


@dataclass(frozen=True)
class Decoder:
    embedding: View
    layers: tuple[Layer, ...]
    norm: View
    head: View
    mtp: tuple[Mtp, ...] = ()

    @property
    def tied(self) -> bool:
        return self.head == self.embedding
