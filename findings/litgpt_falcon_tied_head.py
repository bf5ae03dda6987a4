"""LitGPT's conversion of a Falcon that transformers saved has no head, and does not load.

Falcon's head is tied, so `save_pretrained` leaves it out. `copy_weights_falcon` does not then take the
embedding, as `copy_weights_hf_llama` does.

Seen in litgpt 0.5.13. Exits 1 while the fault is there.
"""

import sys
import tempfile
from pathlib import Path

import torch
import transformers
from litgpt import GPT, Config
from litgpt.config import name_to_config
from litgpt.scripts.convert_hf_checkpoint import convert_hf_checkpoint

torch.manual_seed(0)
sizes = {"vocab_size": 32, "hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2}
sizes |= {
    "num_attention_heads": 2,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
    "initializer_range": 0.2,
}
config = transformers.FalconConfig(
    **sizes,
)
model = transformers.AutoModelForCausalLM.from_config(config).eval()
ids = [*range(3, 15)]
expected = model(torch.tensor([ids])).logits[0].detach().numpy()

with tempfile.TemporaryDirectory() as folder:
    model.save_pretrained(folder)
    # Only the sizes of the published model change.
    name_to_config["falcon-7b"] |= {
        "n_layer": 2,
        "n_embd": 32,
        "n_head": 2,
        "padded_vocab_size": 32,
        "vocab_size": 32,
    }
    convert_hf_checkpoint(Path(folder), model_name="falcon-7b")
    try:
        converted = GPT(Config.from_checkpoint(Path(folder)))
        converted.load_state_dict(torch.load(f"{folder}/lit_model.pth"))
        logits = converted(torch.tensor([ids]))[0].detach().numpy()
        actual = float(abs(logits - expected).max())
    except Exception as error:
        actual = f"{type(error).__name__}: {error}"[:200]

print("expected: the logits of transformers, to 1e-3")
print("actual:  ", actual if isinstance(actual, str) else f"they differ by {actual:.2g}")
sys.exit(int(isinstance(actual, str) or actual > 1e-3))
