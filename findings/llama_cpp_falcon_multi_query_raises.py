"""llama.cpp's converter raises on a Falcon model with `multi_query`, as Falcon-7B is.

Such a model has one key head. transformers sets `num_kv_heads` to the number of query heads all the same,
and the converter takes that for the number of key heads.

Seen in the llama.cpp of llama-cpp-python 0.3.38, with transformers 5.27.1. Needs that checkout of llama.cpp
in LLAMA_CPP_SOURCE. Exits 1 while the fault is there.
"""

import os
import sys
import tempfile
from pathlib import Path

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


model = transformers.FalconForCausalLM(transformers.FalconConfig(**SIZES, multi_query=True))
with tempfile.TemporaryDirectory() as scratch:
    try:
        convert(model, scratch)
    except RuntimeError as error:
        print(f"expected a file, actual {error!r}")
        sys.exit(1)
print("expected a file, actual a file")
