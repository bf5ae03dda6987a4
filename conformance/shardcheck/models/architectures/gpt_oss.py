"""gpt-oss. Its experts are stacked on disk too, input-major, with gate and up in alternate columns."""

from shardcheck.models.architecture import BFLOAT16, SQUARE, Architecture, tiny
from shardcheck.models.building import ModelBuilder
from shardcheck.models.configs import Config
from shardcheck.models.decoder import Linear, Mlp, Moe
from shardcheck.models.model import Model
from shardcheck.tensors import views


def describe(config: Config) -> Model:
    b = ModelBuilder(config)
    bias = b.get("attention_bias", True)
    embedding, layers = b.embedding(), []
    for _, name in b.numbered():
        attention = b.attention(f"{name}.self_attn", qkv_bias=bias, o_bias=bias, sinks=True)
        router = b.linear(f"{name}.mlp.router", b.size("num_experts"), b.hidden, bias=True)
        layers.append(b.layer(name, attention, Moe(router, _experts(b, f"{name}.mlp.experts"))))
    return b.decoder(embedding, layers)


def _experts(b: ModelBuilder, module: str) -> tuple[Mlp, ...]:
    count, size = b.size("num_experts"), b.size("intermediate_size")
    fused = b.tensor(f"{module}.gate_up_proj", count, b.hidden, 2 * size)
    fused_bias = b.tensor(f"{module}.gate_up_proj_bias", count, 2 * size)
    down = b.tensor(f"{module}.down_proj", count, size, b.hidden)
    down_bias = b.tensor(f"{module}.down_proj_bias", count, b.hidden)

    def expert(number: int) -> Mlp:
        both = views.transpose(views.pick(fused, number)), views.pick(fused_bias, number)
        gate, up = (Linear(*(views.cut(view, 0, first, step=2) for view in both)) for first in (0, 1))
        return Mlp(gate, up, Linear(views.transpose(views.pick(down, number)), views.pick(down_bias, number)))

    return tuple(map(expert, range(count)))


GPT_OSS = Architecture(
    "gpt-oss",
    describe,
    tiny("gpt_oss", "GptOssForCausalLM", **BFLOAT16, num_local_experts=6, num_experts_per_tok=2)
    | {"intermediate_size": 20, "attention_bias": True, "sliding_window": 16, "swiglu_limit": 7.0}
    | {
        "rope_scaling": {"rope_type": "yarn", "factor": 2.0, "original_max_position_embeddings": 32}
        | {"beta_fast": 32.0, "beta_slow": 1.0, "truncate": False}
    },
    {
        "square": {**SQUARE, "dtype": "float32", "num_local_experts": 4},
        "four-layers": {"num_hidden_layers": 4},
    },
    large={
        "blocks": {"hidden_size": 64, "intermediate_size": 128, "num_local_experts": 4},
        "square-blocks": {"hidden_size": 64, "intermediate_size": 64, "num_local_experts": 2},
        "odd-blocks": {
            "hidden_size": 128,
            "intermediate_size": 96,
            "num_local_experts": 3,
            "num_hidden_layers": 1,
        },
        "many-blocks": {
            "hidden_size": 96,
            "intermediate_size": 160,
            "num_local_experts": 12,
            "num_hidden_layers": 1,
        },
    },
)
