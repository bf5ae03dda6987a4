"""A checkpoint that lacks a projection, an expert or the embedding loads with no error or warning.

Those parameters keep whatever `torch.empty` gave them. The default loader does raise "Following weights
were not initialized from checkpoint" for a missing norm. But `track_weights_loading` counts as loaded every
parameter of a module whose `quant_method` has `process_weights_after_loading`, which the unquantised
linear, embedding and expert methods all have; its comments say that this is intended. A fused parameter also
counts as loaded once any one part is, and for a quantised model the check is off by default.

To see it: delete every `o_proj.weight` from a Llama checkpoint, and load that with `vllm.LLM(folder)`.
`vllm.LLM` does not run on a CPU without a build of its kernels. So this builds the model and calls the
default loader as a worker does.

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
from vllm.config import ModelConfig, VllmConfig, set_current_vllm_config
from vllm.distributed import ensure_model_parallel_initialized, init_distributed_environment
from vllm.model_executor.model_loader import get_model_loader
from vllm.model_executor.models.llama import LlamaForCausalLM

ModelRegistry.register_model("LlamaForCausalLM", LlamaForCausalLM)
torch.distributed.init_process_group("gloo", store=torch.distributed.HashStore(), rank=0, world_size=1)

sizes = {"vocab_size": 64, "hidden_size": 16, "intermediate_size": 32, "num_attention_heads": 2}
saved = transformers.LlamaForCausalLM(transformers.LlamaConfig(**sizes, num_hidden_layers=1))
unwritten = {}
print("expected: a ValueError that names the missing weight")
for missing in ("k_proj", "o_proj", "embed_tokens", "input_layernorm"):
    with tempfile.TemporaryDirectory() as folder:
        saved.save_pretrained(
            folder, state_dict={k: v for k, v in saved.state_dict().items() if missing not in k}
        )
        config = VllmConfig(
            ModelConfig(folder, dtype="float32", skip_tokenizer_init=True, enforce_eager=True)
        )
        with set_current_vllm_config(config), torch.no_grad():
            init_distributed_environment(1, 0, local_rank=0, backend="gloo")
            ensure_model_parallel_initialized(1, 1)
            model = LlamaForCausalLM(vllm_config=config)
            for parameter in model.parameters():
                parameter.fill_(torch.nan)
            try:
                get_model_loader(config.load_config).load_weights(model, config.model_config)
            except ValueError as error:
                print(f"actual, without {missing}: {error}")
                continue
    unwritten[missing] = [name for name, value in model.named_parameters() if value.isnan().any()]
    print(f"actual, without {missing}: it loads, and leaves unwritten memory in", *unwritten[missing])
sys.exit(1 if any(unwritten.values()) else 0)
