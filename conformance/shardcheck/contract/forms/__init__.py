"""Forms: how one system holds a model. Each is described once, for the oracle, the reference and `diff`."""

from shardcheck.contract.forms.anything import ANY
from shardcheck.contract.forms.description import Extra
from shardcheck.contract.forms.fsdp import DCP, VERL_FSDP
from shardcheck.contract.forms.hf import HF, HF_STACKED
from shardcheck.contract.forms.lora import LORA
from shardcheck.contract.forms.megatron.forms import MEGATRON, MEGATRON_DIST
from shardcheck.contract.forms.optimizer import OPTIMIZER
from shardcheck.contract.forms.quant import QUANT
from shardcheck.contract.forms.vllm import VLLM
from shardcheck.contract.forms.zero import UNIVERSAL, ZERO2, ZERO3

FORMS = {
    kind.name: kind
    for kind in (
        HF,
        HF_STACKED,
        DCP,
        VERL_FSDP,
        ZERO2,
        ZERO3,
        UNIVERSAL,
        VLLM,
        MEGATRON,
        MEGATRON_DIST,
        ANY,
    )
}
# In the order in which they are attached to a model.
EXTRAS: dict[str, Extra] = {"quant": QUANT, "optimizer": OPTIMIZER, "adapter": LORA}
