"""llama.cpp pairs the wrong rows of q and k in Bamba, which rotates only half of each head.

The converter interleaves the two halves of the whole head, as for Llama, where it should interleave the two
halves of the rotated part. Every published Bamba model is affected. With q and k reordered beforehand to
make up for that, the logits agree.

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


def difference(reorder, **keys):
    """The greatest between the two libraries' logits, in standard deviations."""
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model("bamba", **SIZES | keys)
    model = transformers.AutoModelForCausalLM.from_config(config, attn_implementation="eager").eval()
    for weight in model.requires_grad_(False).parameters():
        weight.normal_(0, 0.2)
    expected = model(torch.arange(64)[None], use_cache=False).logits[0].numpy()
    attention = model.model.layers[1].self_attn
    for linear in (attention.q_proj, attention.k_proj) if reorder else ():
        linear.weight.copy_(linear.weight.view(-1, 4, 4, 64)[:, [0, 2, 1, 3]].reshape(-1, 64))
    with tempfile.TemporaryDirectory() as folder:
        engine = llama_cpp.Llama(convert(model, folder), logits_all=True, type_k=0, type_v=0, verbose=False)
        engine.eval(range(64))
    return abs(engine.scores[:64] - expected).max() / expected.std()


KEYS = dict(
    num_key_value_heads=2,
    attn_layer_indices=[1],
    attn_rotary_emb=8,
    mamba_n_heads=8,
    mamba_d_head=16,
    mamba_d_state=16,
)
control, faulty = difference(True, **KEYS), difference(False, **KEYS)
print(f"rows reordered: expected a difference under 0.01, actual {control:.1g}")
print(f"as saved: expected a difference under 0.01, actual {faulty:.1g}")
sys.exit(2 if control > 0.01 else int(faulty > 0.01))
