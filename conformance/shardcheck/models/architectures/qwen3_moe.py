"""Qwen3-MoE: Qwen3 with experts in all layers, or in some."""

from shardcheck.models.architecture import BFLOAT16, BLOCKS, SQUARE, Architecture, tiny
from shardcheck.models.building import ModelBuilder
from shardcheck.models.configs import Config
from shardcheck.models.decoder import Mlp, Moe
from shardcheck.models.model import Model


def describe(config: Config) -> Model:
    b = ModelBuilder(config)
    bias = b.get("attention_bias", False)
    embedding, layers = b.embedding(), []
    for number, name in b.numbered():
        attention = b.attention(f"{name}.self_attn", qkv_bias=bias, o_bias=bias, qk_norm=True)
        layers.append(b.layer(name, attention, dense_or_experts(b, number, f"{name}.mlp")))
    return b.decoder(embedding, layers)


def dense_or_experts(b: ModelBuilder, layer: int, module: str) -> Mlp | Moe:
    if layer in b.get("mlp_only_layers", ()) or (layer + 1) % b.size("decoder_sparse_step", 1):
        return b.mlp(module, b.size("intermediate_size"))
    experts = b.experts(f"{module}.experts", b.size("moe_intermediate_size"))
    return Moe(b.linear(f"{module}.gate", len(experts), b.hidden), experts)


EXPERTS = {
    "num_experts": 4,
    "num_experts_per_tok": 2,
    "moe_intermediate_size": 20,
    "norm_topk_prob": True,
    "decoder_sparse_step": 1,
    "mlp_only_layers": [],
}
QWEN3_MOE = Architecture(
    "qwen3-moe",
    describe,
    tiny("qwen3_moe", "Qwen3MoeForCausalLM", attention_bias=False, **EXPERTS),
    {
        "many-experts": {**BFLOAT16, "num_experts": 12, "vocab_size": 53},
        "square": {**SQUARE, "moe_intermediate_size": 24, "num_hidden_layers": 4},
    },
    large={"blocks": {**BLOCKS, "num_attention_heads": 2, "num_experts": 2, "moe_intermediate_size": 256}},
)
