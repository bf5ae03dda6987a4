"""Rows that many architectures share, under the names that Llama has for them."""

from shardcheck.models.tables import Condition, Group, Row, Table, experts, layers, module, under

NORMS = module("input_layernorm", "attention_norm"), module("post_attention_layernorm", "mlp_norm")
QK_NORMS = module("q_norm", "q_norm"), module("k_norm", "k_norm")


def decoder(*rows: Row | Group, prefix: str = "model", after: Table = ()) -> Table:
    """A whole model, from the rows of a layer. `after` follows the layers."""
    return (
        module(f"{prefix}.embed_tokens", "embedding"),
        layers(f"{prefix}.layers", *rows),
        *after,
        module(f"{prefix}.norm", "norm"),
        module("lm_head", "head"),
    )


def attention(
    *more: Row | Group, qkv_bias: Condition = "attention_bias", o_bias: Condition = "attention_bias"
) -> Group:
    projections = (module(f"{role}_proj", role, bias=qkv_bias) for role in "qkv")
    return under("self_attn", *projections, module("o_proj", "o", bias=o_bias), *more)


def gated_mlp(kind: str = "", bias: Condition = False) -> tuple[Row, ...]:
    """`kind` starts each role, as "shared_" does."""
    return tuple(module(f"{role}_proj", kind + role, bias=bias) for role in ("gate", "up", "down"))


def routed_experts() -> Group:
    return experts("experts", *gated_mlp("expert_"))
