"""gpt-oss loads the wrong experts, or raises, if their number does not divide by the EP size.

The layer places 3 experts on 2 ranks as (0, 1) and (2). But `GptOssModel.load_weights` slices the checkpoint
with `num_experts // ep_size` for every rank, and so takes (0) and (1). On rank 0 `param.copy_` broadcasts
expert 0 into both slots, rank 1 holds expert 1 where it routes expert 2, and expert 2 is never loaded. The
MXFP4 path slices in the same way. Where a rank's slice has more than one expert, the unquantised path raises
a size mismatch instead. Mixtral, Qwen3-MoE and DeepSeek-V3 load uneven experts rightly.

To see it: `vllm.LLM(folder, tensor_parallel_size=2, enable_expert_parallel=True)` on the model below.
`vllm.LLM` does not run on a CPU without a build of its kernels. So this builds each rank's model and calls
the default loader as a worker does, and replaces the choice of a kernel, which never runs.

Seen in vLLM 0.33.0. Exits 1 while the fault is there.
"""

import os
import sys
import tempfile

import torch
import transformers

os.environ.update(VLLM_TARGET_DEVICE="cpu", VLLM_NO_USAGE_STATS="1", VLLM_HOST_IP="127.0.0.1")
os.environ.update(VLLM_LOGGING_LEVEL="ERROR", GLOO_SOCKET_IFNAME="lo")

from vllm import ModelRegistry
from vllm.config import ModelConfig, ParallelConfig, VllmConfig, set_current_vllm_config
from vllm.distributed import init_distributed_environment, initialize_model_parallel
from vllm.model_executor.layers.fused_moe import unquantized_fused_moe_method as method
from vllm.model_executor.model_loader import get_model_loader
from vllm.model_executor.models.gpt_oss import GptOssForCausalLM

ModelRegistry.register_model("GptOssForCausalLM", GptOssForCausalLM)
method.select_unquantized_moe_backend = lambda moe_config: (method.UnquantizedMoeBackend.CPU, None)

sizes = {"vocab_size": 64, "hidden_size": 16, "intermediate_size": 32, "head_dim": 8, "num_hidden_layers": 1}
sizes |= {
    "num_attention_heads": 2,
    "num_key_value_heads": 2,
    "num_local_experts": 3,
    "num_experts_per_tok": 2,
}
saved = transformers.GptOssForCausalLM(transformers.GptOssConfig(**sizes))
# Each expert's weights are its number.
saved.model.layers[0].mlp.experts.down_proj.data[:] = torch.arange(3.0).view(3, 1, 1)


def load(rank, folder):
    config = VllmConfig(
        ModelConfig(folder, dtype="float32", skip_tokenizer_init=True, enforce_eager=True),
        parallel_config=ParallelConfig(tensor_parallel_size=2, enable_expert_parallel=True),
    )
    with set_current_vllm_config(config), torch.no_grad():
        init_distributed_environment(2, rank, f"file://{folder}/store", rank, backend="gloo")
        initialize_model_parallel(tensor_model_parallel_size=2)
        model = GptOssForCausalLM(vllm_config=config)
        get_model_loader(config.load_config).load_weights(model, config.model_config)
    experts = model.model.layers[0].mlp.experts.routed_experts
    routed = (experts.expert_map >= 0).nonzero().flatten().tolist()
    torch.save((routed, experts.w2_weight[:, 0, 0].int().tolist()), f"{folder}/rank-{rank}")
    torch.distributed.barrier()


with tempfile.TemporaryDirectory() as folder:
    saved.save_pretrained(folder)
    torch.multiprocessing.start_processes(load, (folder,), 2, start_method="fork")
    expected, actual = zip(*(torch.load(f"{folder}/rank-{rank}") for rank in range(2)), strict=True)

print("expected (each rank's experts, by vLLM's own expert_map):", expected)
print("actual (those whose weights it holds):                   ", actual)
sys.exit(0 if expected == actual else 1)
