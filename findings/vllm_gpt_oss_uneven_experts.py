"""gpt-oss loads the wrong experts, with no error, if their number does not divide by the EP size.

The layer places 3 experts on 2 ranks as (0, 1) and (2). But `GptOssModel.load_weights` slices the checkpoint
with `num_experts // ep_size` for every rank, and so takes (0) and (1). On rank 0 `param.copy_` broadcasts
expert 0 into both slots, rank 1 holds expert 1 where it routes expert 2, and expert 2 is never loaded. The
MXFP4 path slices in the same way. Where a rank's slice has more than one expert, the unquantised path raises
a size mismatch instead. Mixtral, Qwen3-MoE and DeepSeek-V3 load uneven experts rightly.

To see it: `vllm.LLM(folder, tensor_parallel_size=2, enable_expert_parallel=True)` on the model below.
With no GPU here, this builds each rank's model and calls the default loader as a worker does.
"""

import sys
import tempfile
from pathlib import Path

import torch
from transformers import GptOssConfig, GptOssForCausalLM

from shardcheck.impls.vllm.playing import Place, playing

sizes = {"vocab_size": 64, "hidden_size": 16, "intermediate_size": 32, "head_dim": 8, "num_hidden_layers": 1}
heads = {"num_attention_heads": 2, "num_key_value_heads": 2}
model = GptOssForCausalLM(GptOssConfig(**sizes, **heads, num_local_experts=3, num_experts_per_tok=2))
# Each expert's weights are its number.
model.model.layers[0].mlp.experts.down_proj.data[:] = torch.arange(3.0).view(3, 1, 1)

expected, actual = [], []
with tempfile.TemporaryDirectory() as folder:
    model.save_pretrained(folder)
    for number in range(2):
        with playing(Path(folder), {"tp": 2, "pp": 1, "ep": 2}, Place(0, 0, number)) as rank:
            rank.load(Path(folder))
        experts = rank.model.model.layers[0].mlp.experts.routed_experts
        expected.append((experts.expert_map >= 0).nonzero().flatten().tolist())
        actual.append(experts.w2_weight[:, 0, 0].int().tolist())

print("expected (each rank's experts, by vLLM's own expert_map):", expected)
print("actual (those whose weights it holds):                   ", actual)
sys.exit(0 if expected == actual else 1)
