"""llama.cpp routes a GLM-4.7-Flash model by softmax unless it has the published depth and vocabulary.

The class always uses a sigmoid, so its config has no `scoring_func`, and the converter writes none. The
engine then looks for 47 or 48 layers and 154,880 tokens. A model with layers pruned or tokens added
silently gets other weights for its experts.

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
    config = transformers.AutoConfig.for_model("glm4_moe_lite", **SIZES | keys)
    model = transformers.AutoModelForCausalLM.from_config(config, attn_implementation="eager").eval()
    for weight in model.requires_grad_(False).parameters():
        weight.normal_(0, 0.2)
    expected = model(torch.arange(64)[None], use_cache=False).logits[0].numpy()
    with tempfile.TemporaryDirectory() as folder:
        engine = llama_cpp.Llama(convert(model, folder), logits_all=True, type_k=0, type_v=0, verbose=False)
        engine.eval(range(64))
    return abs(engine.scores[:64] - expected).max() / expected.std()


KEYS = dict(
    num_key_value_heads=4,
    n_routed_experts=4,
    num_experts_per_tok=2,
    moe_intermediate_size=32,
    first_k_dense_replace=1,
)
KEYS |= dict(kv_lora_rank=16, q_lora_rank=16, qk_rope_head_dim=8, qk_nope_head_dim=8, v_head_dim=8)
control, faulty = difference(**KEYS, scoring_func="sigmoid"), difference(**KEYS)
print(f"scoring_func stated: expected a difference under 0.01, actual {control:.1g}")
print(f"as published: expected a difference under 0.01, actual {faulty:.1g}")
sys.exit(2 if control > 0.01 else int(faulty > 0.01))
