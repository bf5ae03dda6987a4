"""The built-in architectures. docs/guides/adding-a-model.md says how to add one."""

from shardcheck.models.architectures.deepseek_v3 import DEEPSEEK_V3
from shardcheck.models.architectures.gemma3 import GEMMA3
from shardcheck.models.architectures.glm4_moe import GLM4_MOE
from shardcheck.models.architectures.gpt_oss import GPT_OSS
from shardcheck.models.architectures.llama import LLAMA
from shardcheck.models.architectures.mixtral import MIXTRAL
from shardcheck.models.architectures.qwen2 import QWEN2
from shardcheck.models.architectures.qwen3 import QWEN3
from shardcheck.models.architectures.qwen3_moe import QWEN3_MOE
from shardcheck.models.architectures.qwen3_next import QWEN3_NEXT
from shardcheck.models.architectures.qwen3_vl import QWEN3_VL

ARCHITECTURES = (
    LLAMA,
    QWEN2,
    QWEN3,
    MIXTRAL,
    QWEN3_MOE,
    DEEPSEEK_V3,
    GPT_OSS,
    QWEN3_NEXT,
    QWEN3_VL,
    GLM4_MOE,
    GEMMA3,
)
