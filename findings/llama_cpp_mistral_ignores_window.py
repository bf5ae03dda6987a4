"""llama.cpp lets a Mistral model attend past its `sliding_window`.

Mistral is converted to the architecture llama, which has no window, and nothing warns of that.
Mistral-7B-v0.1 has a window of 4,096, so it differs on longer texts.

Seen in the llama.cpp of llama-cpp-python 0.3.38, with transformers 5.27.1. Needs that checkout of llama.cpp
in LLAMA_CPP_SOURCE. Exits 1 while the fault is there, and 2 if it cannot tell.
"""

import os
import sys
import tempfile
from pathlib import Path

import llama_cpp
import torch
import transformers

SOURCE = os.environ.get("LLAMA_CPP_SOURCE", f"{sys.prefix}/share/llama.cpp")
sys.path[:0] = [SOURCE, f"{SOURCE}/gguf-py"]
import conversion  # noqa: E402

SIZES = dict(vocab_size=64, hidden_size=64, intermediate_size=64, num_hidden_layers=2, num_attention_heads=4)


def convert(model, folder):
    model.save_pretrained(folder)
    kind = conversion.get_model_class(type(model).__name__)
    # The model has no tokenizer.
    kind.set_vocab = lambda self: (self._set_vocab_none(), self.gguf_writer.add_vocab_size(64))
    kind(Path(folder), conversion.base.gguf.LlamaFileType.ALL_F32, file := Path(folder, "model.gguf")).write()
    return str(file)


def difference(**keys):
    """The greatest between the two libraries' logits, in standard deviations."""
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model("mistral", **SIZES | keys)
    model = transformers.AutoModelForCausalLM.from_config(config, attn_implementation="eager").eval()
    for weight in model.requires_grad_(False).parameters():
        weight.normal_(0, 0.2)
    expected = model(torch.arange(64)[None], use_cache=False).logits[0].numpy()
    with tempfile.TemporaryDirectory() as folder:
        engine = llama_cpp.Llama(convert(model, folder), logits_all=True, type_k=0, type_v=0, verbose=False)
        engine.eval(range(64))
    return abs(engine.scores[:64] - expected).max() / expected.std()


control, faulty = (
    difference(num_key_value_heads=2, sliding_window=None),
    difference(num_key_value_heads=2, sliding_window=8),
)
print(f"no window: expected a difference under 0.01, actual {control:.1g}")
print(f"a window of 8: expected a difference under 0.01, actual {faulty:.1g}")
sys.exit(2 if control > 0.01 else int(faulty > 0.01))
