"""ONNX Runtime's model builder ignores Mistral's `sliding_window`.

A config with no `layer_types` gets full attention in every layer. A prompt that is much longer than the
window raises instead, in GroupQueryAttention.

Seen in onnxruntime-genai 0.18.0, with transformers 5.27.1. Exits 1 while the fault is there.
It exits 2 if it cannot tell.
"""

import runpy
import sys
import tempfile

import numpy as np
import onnxruntime_genai as genai
import torch
import transformers
from tokenizers import Tokenizer, models

sys.path.append(BUILDER := f"{genai.__path__[0]}/models")
SIZES = dict(vocab_size=80, hidden_size=64, intermediate_size=64, num_hidden_layers=2, num_attention_heads=2)
SIZES |= dict(num_key_value_heads=2, pad_token_id=0, bos_token_id=1, eos_token_id=2, initializer_range=0.2)
IDS = [*range(3, 15)]


def difference(config):
    """The greatest between the two libraries' logits."""
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(config, attn_implementation="eager").eval()
    expected = model(torch.tensor([IDS])).logits[0].detach().numpy()
    with tempfile.TemporaryDirectory() as folder:
        model.save_pretrained(folder)
        words = Tokenizer(models.WordLevel({f"t{n}": n for n in range(80)}, "t0"))
        special = {"unk_token": "t0", "bos_token": "t1", "eos_token": "t2"}
        transformers.PreTrainedTokenizerFast(tokenizer_object=words, **special).save_pretrained(folder)
        sys.argv[1:] = ["-p", "fp32", "-e", "cpu", "-i", folder, "-o", f"{folder}/o", "-c", f"{folder}/c"]
        runpy.run_path(f"{BUILDER}/builder.py", run_name="__main__")
        converted = genai.Model(f"{folder}/o")
        generator = genai.Generator(converted, genai.GeneratorParams(converted))
        generator.append_tokens(np.array(IDS, np.int32))
        return abs(generator.get_output("logits")[0] - expected).max()


control = difference(transformers.MistralConfig(**SIZES, sliding_window=None))
faulty = difference(transformers.MistralConfig(**SIZES, sliding_window=4))
print(f"no window: expected a difference under 0.01, actual {control:.1g}")
print(f"a window of 4: expected a difference under 0.01, actual {faulty:.1g}")
sys.exit(2 if control > 0.01 else int(faulty > 0.01))
