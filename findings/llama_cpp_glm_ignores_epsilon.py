"""llama.cpp's converter gives a `GlmForCausalLM` an epsilon of 1e-5, whatever its `rms_norm_eps` says.

It reads only `layernorm_epsilon`, the key of the older ChatGLM configs. glm-4-9b-hf has an epsilon of
1.5625e-7, which counts wherever activations are small, as its embeddings are here.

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
    config = transformers.AutoConfig.for_model("glm", **SIZES | keys)
    model = transformers.AutoModelForCausalLM.from_config(config, attn_implementation="eager").eval()
    for weight in model.requires_grad_(False).parameters():
        weight.normal_(0, 0.2)
    model.get_input_embeddings().weight.mul_(0.02)
    expected = model(torch.arange(64)[None], use_cache=False).logits[0].numpy()
    with tempfile.TemporaryDirectory() as folder:
        engine = llama_cpp.Llama(convert(model, folder), logits_all=True, type_k=0, type_v=0, verbose=False)
        engine.eval(range(64))
    return abs(engine.scores[:64] - expected).max() / expected.std()


KEYS = dict(num_key_value_heads=2, head_dim=16, pad_token_id=None, eos_token_id=None)
control, faulty = difference(**KEYS, rms_norm_eps=1e-5), difference(**KEYS, rms_norm_eps=1.5625e-7)
print(f"an epsilon of 1e-5: expected a difference under 0.01, actual {control:.1g}")
print(f"an epsilon of 1.5625e-7: expected a difference under 0.01, actual {faulty:.1g}")
sys.exit(2 if control > 0.01 else int(faulty > 0.01))
