"""GLM-4.5: DeepSeek-V3's experts, under attention with a bias and a norm on each head."""

from shardcheck.models.architecture import BFLOAT16, OTHER_SETTINGS, SQUARE, TIED, Architecture, tiny
from shardcheck.models.architectures.blocks import QK_NORMS, attention
from shardcheck.models.architectures.deepseek_v3 import OTHER_ROUTING, SHARED_EXPERTS, with_shared_experts
from shardcheck.models.tables import only_if

TENSORS = with_shared_experts(attention(only_if("use_qk_norm", *QK_NORMS), o_bias=False))

GLM4_MOE = Architecture(
    "glm4-moe",
    TENSORS,
    tiny("glm4_moe", "Glm4MoeForCausalLM", **BFLOAT16, **SHARED_EXPERTS, num_hidden_layers=4)
    | {"attention_bias": True, "use_qk_norm": True, "partial_rotary_factor": 0.5},
    {
        "square": {**SQUARE, "dtype": "float32", "num_hidden_layers": 2, "use_qk_norm": False}
        | {"moe_intermediate_size": 24, "n_shared_experts": 1, "partial_rotary_factor": 1.0}
    },
    systems={"vllm": {"can_tie": False, "router_dtype": "float32", "needs_experts_on_every_stage": True}},
    settings={"settings": {**OTHER_SETTINGS, **TIED, **OTHER_ROUTING}},
)
