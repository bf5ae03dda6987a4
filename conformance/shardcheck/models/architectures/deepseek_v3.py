"""DeepSeek-V3: MLA, dense first layers, shared experts, a float32 router bias, and MTP."""

from collections.abc import Callable

from shardcheck.models.architecture import BFLOAT16, BLOCKS, Architecture, tiny
from shardcheck.models.building import ModelBuilder
from shardcheck.models.configs import Config
from shardcheck.models.decoder import Attention, LatentAttention, Layer, Mlp, Moe, Mtp
from shardcheck.models.model import Model


def describe(config: Config) -> Model:
    return with_shared_experts(ModelBuilder(config), _attention)


def with_shared_experts(
    b: ModelBuilder, attention: Callable[[ModelBuilder, str], Attention | LatentAttention]
) -> Model:
    """All of the model but its attention, for the architectures that follow it in that."""

    def layer(number: int, name: str) -> Layer:
        return b.layer(name, attention(b, f"{name}.self_attn"), _mlp(b, number, f"{name}.mlp"))

    embedding, layers, mtp = b.embedding(), [layer(*place) for place in b.numbered()], []
    with b.optional("mtp"):
        for number in range(len(layers), len(layers) + b.size("num_nextn_predict_layers", 0, least=0)):
            name = f"model.layers.{number}"
            norms = b.norm(f"{name}.enorm"), b.norm(f"{name}.hnorm")
            projection = b.linear(f"{name}.eh_proj", b.hidden, 2 * b.hidden).weight
            mtp.append(Mtp(*norms, projection, layer(number, name), b.norm(f"{name}.shared_head.norm")))
    return b.decoder(embedding, layers, mtp)


def _attention(b: ModelBuilder, module: str) -> LatentAttention:
    heads, bias = b.size("num_attention_heads"), b.get("attention_bias", False)
    plain, rotary, value = (b.size(f"{part}_head_dim") for part in ("qk_nope", "qk_rope", "v"))
    q_rank, kv_rank = b.size("q_lora_rank", 0, least=0), b.size("kv_lora_rank")
    q_name = "q_b_proj" if q_rank else "q_proj"
    return LatentAttention(
        q_down=b.linear(f"{module}.q_a_proj", q_rank, b.hidden, bias) if q_rank else None,
        q_norm=b.norm(f"{module}.q_a_layernorm", q_rank) if q_rank else None,
        q_up=b.linear(f"{module}.{q_name}", heads * (plain + rotary), q_rank or b.hidden),
        kv_down=b.linear(f"{module}.kv_a_proj_with_mqa", kv_rank + rotary, b.hidden, bias),
        kv_norm=b.norm(f"{module}.kv_a_layernorm", kv_rank),
        kv_up=b.linear(f"{module}.kv_b_proj", heads * (plain + value), kv_rank),
        o=b.linear(f"{module}.o_proj", b.hidden, heads * value, bias),
        heads=heads,
    )


def _mlp(b: ModelBuilder, layer: int, module: str) -> Mlp | Moe:
    if layer < b.size("first_k_dense_replace", least=0):
        return b.mlp(module, b.size("intermediate_size"))
    size, shared = b.size("moe_intermediate_size"), b.size("n_shared_experts", 0, least=0)
    experts = b.experts(f"{module}.experts", size)
    # transformers loads the router as float32, though it is published in the model's dtype.
    router = b.linear(f"{module}.gate", len(experts), b.hidden, coarse=True)
    bias = b.tensor(
        f"{module}.gate.e_score_correction_bias", len(experts), dtype="float32", buffer=True, keeps_dtype=True
    )
    return Moe(router, experts, b.mlp(f"{module}.shared_experts", shared * size) if shared else None, bias)


SHARED_EXPERTS = {
    "n_routed_experts": 4,
    "n_shared_experts": 3,
    "num_experts_per_tok": 2,
    "moe_intermediate_size": 12,
    "first_k_dense_replace": 1,
    "n_group": 1,
    "topk_group": 1,
    "norm_topk_prob": True,
    "routed_scaling_factor": 1.5,
    "num_nextn_predict_layers": 0,
}
_LATENT = {
    "q_lora_rank": 28,
    "kv_lora_rank": 16,
    "qk_nope_head_dim": 10,
    "qk_rope_head_dim": 4,
    "v_head_dim": 8,
}
DEEPSEEK_V3 = Architecture(
    "deepseek-v3",
    describe,
    tiny("deepseek_v3", "DeepseekV3ForCausalLM", **BFLOAT16, **SHARED_EXPERTS, **_LATENT)
    | {"num_key_value_heads": 4, "head_dim": 4, "num_hidden_layers": 4, "attention_bias": False}
    | {"scoring_func": "sigmoid", "topk_method": "noaux_tc", "moe_layer_freq": 1},
    {
        "mtp": {"dtype": "float32", "num_hidden_layers": 2, "num_nextn_predict_layers": 1},
        "no-query-rank": {"num_hidden_layers": 2, "q_lora_rank": None, "vocab_size": 53},
        "square": {"dtype": "float32", "num_hidden_layers": 2, "n_shared_experts": 1}
        | {"intermediate_size": 24, "moe_intermediate_size": 24, "q_lora_rank": 24, "kv_lora_rank": 20}
        | {"qk_nope_head_dim": 2, "v_head_dim": 6},
    },
    large={
        # As in the real model, kv_a_proj_with_mqa ends in half a block.
        "blocks": {**BLOCKS, "head_dim": 64, "num_attention_heads": 2, "num_key_value_heads": 2}
        | {"q_lora_rank": 256, "kv_lora_rank": 128, "qk_nope_head_dim": 192, "qk_rope_head_dim": 64}
        | {"v_head_dim": 64, "first_k_dense_replace": 0, "n_routed_experts": 2, "n_shared_experts": 1}
        | {"moe_intermediate_size": 256}
    },
)
