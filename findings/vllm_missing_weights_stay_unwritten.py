"""A checkpoint that lacks a projection, an expert or the embedding loads with no error or warning.

Those parameters keep whatever `torch.empty` gave them. The default loader does raise "Following weights
were not initialized from checkpoint" for a missing norm. But `track_weights_loading` counts as loaded every
parameter of a module whose `quant_method` has `process_weights_after_loading`, which the unquantised
linear, embedding and expert methods all have; its comments say that this is intended. A fused parameter also
counts as loaded once any one part is, and for a quantised model the check is off by default.

To see it: delete every `o_proj.weight` from a Llama checkpoint, and load that with `vllm.LLM(folder)`.
With no GPU here, this builds the model and calls the default loader as a worker does.
"""

import sys
import tempfile
from pathlib import Path

from transformers import LlamaConfig, LlamaForCausalLM

# It marks the memory of `torch.empty` with NaN.
from shardcheck.impls.vllm.playing import Place, playing

sizes = {"vocab_size": 64, "hidden_size": 16, "intermediate_size": 32, "num_attention_heads": 2}
model = LlamaForCausalLM(LlamaConfig(**sizes, num_hidden_layers=1))
unwritten = {}
print("expected: a ValueError that names the missing weight")
for missing in ("k_proj", "o_proj", "embed_tokens", "input_layernorm"):
    with tempfile.TemporaryDirectory() as folder:
        model.save_pretrained(
            folder, state_dict={k: v for k, v in model.state_dict().items() if missing not in k}
        )
        with playing(Path(folder), {"tp": 1, "pp": 1, "ep": 1}, Place(0, 0, 0)) as rank:
            try:
                rank.load(Path(folder))
            except ValueError as error:
                print(f"actual, without {missing}: {error}")
                continue
    unwritten[missing] = [name for name, value in rank.model.named_parameters() if value.isnan().any()]
    print(f"actual, without {missing}: it loads, and leaves unwritten memory in", *unwritten[missing])
sys.exit(1 if any(unwritten.values()) else 0)
