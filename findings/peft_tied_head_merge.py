"""Merging a LoRA on a tied head also changes the input embedding, so the model's logits change.

PEFT warns that tied layers can cause trouble and advises untying them first, but then merges all the same:
it adds the head's delta in place to the weight that the embedding shares.

Seen in PEFT 0.22.0. Exits 1 while the fault is there.
"""

import sys

import torch
from peft import LoraConfig, get_peft_model
from transformers import LlamaConfig, LlamaForCausalLM

torch.manual_seed(0)
sizes = {"vocab_size": 8, "hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 2}
base = LlamaForCausalLM(LlamaConfig(**sizes, num_hidden_layers=1, tie_word_embeddings=True))
embedding = base.model.embed_tokens.weight.detach().clone()
model = get_peft_model(base, LoraConfig(r=2, target_modules=["lm_head"], init_lora_weights=False)).eval()

tokens = torch.tensor([[1, 2, 3]])
with torch.no_grad():
    expected = model(tokens).logits[0, -1]
    merged = model.merge_and_unload()
    actual = merged(tokens).logits[0, -1]

print("expected (logits before the merge):", expected)
print("actual (logits after it):          ", actual)
print(
    "the embedding, which has no adapter, is unchanged:",
    torch.equal(merged.model.embed_tokens.weight, embedding),
)
sys.exit(0 if torch.allclose(expected, actual, atol=1e-4) else 1)
