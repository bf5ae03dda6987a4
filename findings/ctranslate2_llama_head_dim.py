"""CTranslate2 ignores a Llama's `head_dim`, and computes other logits or raises.

`LlamaLoader` does not pass it on, as `MistralLoader` does, so a head is taken to be the hidden size over
the count of heads.

Seen in ctranslate2 4.9.5. Exits 1 while the fault is there.
It exits 2 if it cannot tell.
"""

import sys
import tempfile

import ctranslate2
import numpy as np
import torch
import transformers
from ctranslate2.converters import TransformersConverter
from tokenizers import Tokenizer, models

SIZES = dict(vocab_size=64, hidden_size=64, intermediate_size=64, num_hidden_layers=2, num_attention_heads=2)
SIZES |= dict(num_key_value_heads=2, pad_token_id=0, bos_token_id=1, eos_token_id=2, initializer_range=0.2)
IDS = [*range(3, 64)]


def difference(config):
    """The greatest between the two libraries' logits."""
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(config, attn_implementation="eager").eval()
    expected = model(torch.tensor([IDS])).logits[0].detach().numpy()
    with tempfile.TemporaryDirectory() as folder:
        model.save_pretrained(folder)
        words = Tokenizer(models.WordLevel({f"t{n}": n for n in range(64)}, "t0"))
        special = {"unk_token": "t0", "bos_token": "t1", "eos_token": "t2"}
        transformers.PreTrainedTokenizerFast(tokenizer_object=words, **special).save_pretrained(folder)
        converted = TransformersConverter(folder).convert(f"{folder}/converted")
        return abs(np.array(ctranslate2.Generator(converted).forward_batch([IDS]))[0] - expected).max()


control = difference(transformers.MistralConfig(**SIZES, head_dim=16, sliding_window=None))
faulty = difference(transformers.LlamaConfig(**SIZES, head_dim=16))
print(f"Mistral: expected a difference under 0.01, actual {control:.1g}")
print(f"Llama: expected a difference under 0.01, actual {faulty:.1g}")
sys.exit(2 if control > 0.01 else int(faulty > 0.01))
