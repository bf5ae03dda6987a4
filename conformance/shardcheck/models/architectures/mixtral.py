"""Mixtral. On disk its experts have the names from before transformers 5."""

from shardcheck.models.architecture import BFLOAT16, SQUARE, Architecture, tiny
from shardcheck.models.building import ModelBuilder
from shardcheck.models.configs import Config
from shardcheck.models.decoder import Moe
from shardcheck.models.model import Model


def describe(config: Config) -> Model:
    b = ModelBuilder(config)
    embedding, layers = b.embedding(), []
    for _, name in b.numbered():
        attention = b.attention(f"{name}.self_attn", qkv_bias=False, o_bias=False)
        moe = f"{name}.block_sparse_moe"
        router = b.linear(f"{moe}.gate", b.size("num_experts"), b.hidden, held=False)
        b.hold(f"{name}.mlp.gate.weight", router.weight)
        # w2 is the down projection.
        names = ("w1", "w3", "w2")
        experts = b.experts(f"{moe}.experts", b.size("intermediate_size"), names, f"{name}.mlp.experts")
        layers.append(b.layer(name, attention, Moe(router, experts)))
    return b.decoder(embedding, layers)


MIXTRAL = Architecture(
    "mixtral",
    describe,
    tiny("mixtral", "MixtralForCausalLM", num_local_experts=6, num_experts_per_tok=2, intermediate_size=20),
    {"square": {**SQUARE, **BFLOAT16, "num_local_experts": 4}, "four-layers": {"num_hidden_layers": 4}},
)
