"""GLM-4.5: DeepSeek-V3's experts, under attention with a bias and a norm on each head."""

from shardcheck.models.architecture import BFLOAT16, SQUARE, Architecture, tiny
from shardcheck.models.architectures.deepseek_v3 import SHARED_EXPERTS, with_shared_experts
from shardcheck.models.building import ModelBuilder
from shardcheck.models.configs import Config
from shardcheck.models.decoder import Attention
from shardcheck.models.model import Model


def describe(config: Config) -> Model:
    return with_shared_experts(ModelBuilder(config), _attention)


def _attention(b: ModelBuilder, module: str) -> Attention:
    return b.attention(
        module, b.get("attention_bias", False), o_bias=False, qk_norm=b.get("use_qk_norm", False)
    )


GLM4_MOE = Architecture(
    "glm4-moe",
    describe,
    tiny("glm4_moe", "Glm4MoeForCausalLM", **BFLOAT16, **SHARED_EXPERTS, num_hidden_layers=4)
    | {"attention_bias": True, "use_qk_norm": True, "partial_rotary_factor": 0.5},
    {
        "square": {**SQUARE, "dtype": "float32", "num_hidden_layers": 2, "use_qk_norm": False}
        | {"moe_intermediate_size": 24, "n_shared_experts": 1, "partial_rotary_factor": 1.0}
    },
)
