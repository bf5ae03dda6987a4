"""mlx-lm cannot load a GPT-2 that was saved with its head, as distilgpt2 and any fine-tuned one are.

Their tensors' names start with `transformer.`, and `sanitize` knows only those of the bare model.

Seen in mlx-lm 0.32.2, with transformers 5.27.1. Exits 1 while the fault is there, and 2 if it cannot tell.
"""

import sys
import tempfile
from pathlib import Path

import transformers
from mlx_lm.utils import load_model


def load(model):
    with tempfile.TemporaryDirectory() as folder:
        model.save_pretrained(folder)
        try:
            load_model(Path(folder))
        except ValueError as error:
            return " ".join(str(error).split())[:120]
    return "it loads"


model = transformers.GPT2LMHeadModel(transformers.GPT2Config(n_embd=16, n_head=2, n_layer=1, n_ctx=1024))
control, faulty = load(model.transformer), load(model)
print(f"GPT2Model: expected that it loads, actual: {control}")
print(f"GPT2LMHeadModel: expected that it loads, actual: {faulty}")
sys.exit(2 if control != "it loads" else int(faulty != "it loads"))
