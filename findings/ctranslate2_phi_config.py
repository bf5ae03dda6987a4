"""CTranslate2 cannot convert transformers' own Phi.

Its loader for `PhiConfig` reads `n_layer` and the other names of Phi's early remote code.

Seen in ctranslate2 4.9.5. Exits 1 while the fault is there.
"""

import sys
import tempfile

import ctranslate2
import numpy as np
import torch
import transformers
from ctranslate2.converters import TransformersConverter
from tokenizers import Tokenizer, models

torch.manual_seed(0)
sizes = {"vocab_size": 32, "hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2}
sizes |= {
    "num_attention_heads": 2,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
    "initializer_range": 0.2,
}
config = transformers.PhiConfig(
    **sizes,
)
model = transformers.AutoModelForCausalLM.from_config(config).eval()
ids = [*range(3, 15)]
expected = model(torch.tensor([ids])).logits[0].detach().numpy()

with tempfile.TemporaryDirectory() as folder:
    model.save_pretrained(folder)
    words = Tokenizer(models.WordLevel({f"t{n}": n for n in range(32)}, "t0"))
    special = {"unk_token": "t0", "bos_token": "t1", "eos_token": "t2"}
    transformers.PreTrainedTokenizerFast(tokenizer_object=words, **special).save_pretrained(folder)
    try:
        converted = TransformersConverter(folder).convert(f"{folder}/converted")
        logits = np.array(ctranslate2.Generator(converted).forward_batch([ids]))[0]
        actual = float(abs(logits - expected).max())
    except Exception as error:
        actual = f"{type(error).__name__}: {error}"[:200]

print("expected: the logits of transformers, to 1e-3")
print("actual:  ", actual if isinstance(actual, str) else f"they differ by {actual:.2g}")
sys.exit(int(isinstance(actual, str) or actual > 1e-3))
