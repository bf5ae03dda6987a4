"""mlx-lm overwrites the `vocab_size` in the `text_config` of Gemma 3 and Gemma 4 with the published one.

It takes the size from the top of the config, where transformers saves none. So a model with added or pruned
tokens does not load.

Seen in mlx-lm 0.32.2, with transformers 5.27.1. Exits 1 while the fault is there, and 2 if it cannot tell.
"""

import sys
import tempfile
from pathlib import Path

import transformers
from mlx_lm.utils import load_model


def load(model, **keys):
    with tempfile.TemporaryDirectory() as folder:
        model.save_pretrained(folder)
        try:
            load_model(Path(folder), model_config=keys)
        except ValueError as error:
            return " ".join(str(error).split())[:120]
    return "it loads"


SIZES = dict(hidden_size=16, intermediate_size=16, num_hidden_layers=1, num_attention_heads=2)
config = transformers.Gemma3Config(
    text_config=dict(SIZES, vocab_size=64, num_key_value_heads=2, head_dim=8),
    vision_config=dict(SIZES, image_size=32, patch_size=8),
    mm_tokens_per_image=4,
)
model = transformers.Gemma3ForConditionalGeneration(config)
control, faulty = load(model, vocab_size=64), load(model)
print(f"with the size at the top too: expected that it loads, actual: {control}")
print(f"as saved: expected that it loads, actual: {faulty}")
sys.exit(2 if control != "it loads" else int(faulty != "it loads"))
