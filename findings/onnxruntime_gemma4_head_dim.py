"""ONNX Runtime's model builder cannot convert Gemma 4 with a recent transformers.

It reads `config.head_dim`, which raises now that Gemma 4's kinds of layer each have their own.

Seen in onnxruntime-genai 0.18.0, with transformers 5.27.1. Exits 1 while the fault is there.
"""

import subprocess
import sys
import tempfile

import numpy as np
import onnxruntime_genai as genai
import torch
import transformers
from tokenizers import Tokenizer, models

torch.manual_seed(0)
sizes = {"vocab_size": 40, "hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2}
sizes |= {
    "num_attention_heads": 2,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
    "initializer_range": 0.2,
}
config = transformers.Gemma4Config(
    text_config=sizes | {"num_key_value_heads": 2, "vocab_size_per_layer_input": 40}
)
model = transformers.AutoModelForCausalLM.from_config(config).eval()
ids = [*range(3, 15)]
expected = model(torch.tensor([ids])).logits[0].detach().numpy()

with tempfile.TemporaryDirectory() as folder:
    model.save_pretrained(folder)
    words = Tokenizer(models.WordLevel({f"t{n}": n for n in range(40)}, "t0"))
    special = {"unk_token": "t0", "bos_token": "t1", "eos_token": "t2"}
    transformers.PreTrainedTokenizerFast(tokenizer_object=words, **special).save_pretrained(folder)
    builder = [sys.executable, f"{genai.__path__[0]}/models/builder.py", "-p", "fp32", "-e", "cpu"]
    places = ["-i", folder, "-o", f"{folder}/converted", "-c", f"{folder}/cache"]
    built = subprocess.run([*builder, *places], capture_output=True, text=True)
    try:
        if built.returncode:
            raise RuntimeError(built.stderr.strip().splitlines()[-1])
        converted = genai.Model(f"{folder}/converted")
        generator = genai.Generator(converted, genai.GeneratorParams(converted))
        generator.append_tokens(np.array(ids, np.int32))
        logits = generator.get_output("logits")[0]
        actual = float(abs(logits - expected).max())
    except Exception as error:
        actual = f"{type(error).__name__}: {error}"[:200]

print("expected: the logits of transformers, to 1e-3")
print("actual:  ", actual if isinstance(actual, str) else f"they differ by {actual:.2g}")
sys.exit(int(isinstance(actual, str) or actual > 1e-3))
