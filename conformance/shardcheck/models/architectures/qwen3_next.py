"""Qwen3-Next, a hybrid: most layers have a gated delta net in place of attention."""

from shardcheck.models.architecture import BFLOAT16, SQUARE, Architecture, tiny
from shardcheck.models.architectures.qwen3_moe import EXPERTS, dense_or_experts
from shardcheck.models.building import ModelBuilder
from shardcheck.models.configs import Config
from shardcheck.models.decoder import Moe
from shardcheck.models.model import Model


def describe(config: Config) -> Model:
    b = ModelBuilder(config)
    kinds, interval = b.get("layer_types", ()), b.size("full_attention_interval", 4)
    embedding = b.embedding()
    for number, name in b.numbered():
        if kinds[number] == "linear_attention" if number < len(kinds) else (number + 1) % interval:
            _delta_net(b, f"{name}.linear_attn")
        else:
            _gated_attention(b, f"{name}.self_attn")
        if isinstance(dense_or_experts(b, number, f"{name}.mlp"), Moe):
            b.mlp(f"{name}.mlp.shared_expert", b.size("shared_expert_intermediate_size"))
            b.linear(f"{name}.mlp.shared_expert_gate", 1, b.hidden)
        b.layer_norms(name)
    b.norm("model.norm")
    b.head(embedding)
    return b.model()


def _gated_attention(b: ModelBuilder, module: str) -> None:
    size, bias = b.size("head_dim"), b.get("attention_bias", False)
    queries, keys = b.size("num_attention_heads") * size, b.size("num_key_value_heads") * size
    # Each query head is followed by its gate.
    for name, rows in (("q_proj", 2 * queries), ("k_proj", keys), ("v_proj", keys)):
        b.linear(f"{module}.{name}", rows, b.hidden, bias)
    b.linear(f"{module}.o_proj", b.hidden, queries, bias)
    b.norm(f"{module}.q_norm", size)
    b.norm(f"{module}.k_norm", size)


def _delta_net(b: ModelBuilder, module: str) -> None:
    heads, size = b.size("linear_num_value_heads"), b.size("linear_value_head_dim")
    keys, values = b.size("linear_num_key_heads") * b.size("linear_key_head_dim"), heads * size
    b.tensor(f"{module}.dt_bias", heads)
    b.tensor(f"{module}.A_log", heads, coarse=True)
    b.tensor(f"{module}.conv1d.weight", 2 * keys + values, 1, b.size("linear_conv_kernel_dim"))
    b.linear(f"{module}.in_proj_qkvz", 2 * keys + 2 * values, b.hidden)
    b.linear(f"{module}.in_proj_ba", 2 * heads, b.hidden)
    b.norm(f"{module}.norm", size)
    b.linear(f"{module}.out_proj", b.hidden, values)


QWEN3_NEXT = Architecture(
    "qwen3-next",
    describe,
    tiny("qwen3_next", "Qwen3NextForCausalLM", **BFLOAT16, **EXPERTS, attention_bias=False)
    | {"layer_types": ["linear_attention", "full_attention"], "partial_rotary_factor": 0.5}
    | {"linear_num_key_heads": 2, "linear_key_head_dim": 5, "linear_conv_kernel_dim": 3}
    | {"linear_num_value_heads": 4, "linear_value_head_dim": 7, "shared_expert_intermediate_size": 36},
    {
        "square": {**SQUARE, "dtype": "float32", "moe_intermediate_size": 24, "partial_rotary_factor": 1.0}
        | {"shared_expert_intermediate_size": 24, "linear_value_head_dim": 6}
    },
)
