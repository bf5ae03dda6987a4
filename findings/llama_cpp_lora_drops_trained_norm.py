"""llama.cpp silently runs an adapter without the norms that were trained with it.

convert_lora_to_gguf.py writes a norm of `modules_to_save` into the file, and the engine passes over it. The
same converter refuses a trained embedding or head.

Seen in the llama.cpp of llama-cpp-python 0.3.38, with transformers 5.27.1 and peft 0.22.0. Needs that
checkout of llama.cpp in LLAMA_CPP_SOURCE. Exits 1 while the fault is there, and 2 if it cannot tell.
"""

import os
import runpy
import sys
import tempfile
from pathlib import Path

import llama_cpp
import peft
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
    base = transformers.LlamaForCausalLM(transformers.LlamaConfig(**SIZES, initializer_range=0.2))
    with tempfile.TemporaryDirectory() as folder:
        file, adapter = convert(base, folder), f"{folder}/adapter"
        config = peft.LoraConfig(
            r=16, lora_alpha=16, target_modules=["v_proj"], init_lora_weights=False, **keys
        )
        model = peft.get_peft_model(base, config)
        for name, weight in model.named_parameters():
            if "modules_to_save" in name:
                weight.data.normal_(1, 0.2)
        model.save_pretrained(adapter)
        sys.argv[1:] = [adapter, "--base", folder, "--outtype", "f32", "--outfile", f"{adapter}.gguf"]
        runpy.run_path(f"{SOURCE}/convert_lora_to_gguf.py", run_name="__main__")
        engine = llama_cpp.Llama(
            file, lora_path=f"{adapter}.gguf", logits_all=True, type_k=0, type_v=0, verbose=False
        )
        engine.eval(range(64))
    expected = model(torch.arange(64)[None]).logits[0].detach().numpy()
    return abs(engine.scores[:64] - expected).max() / expected.std()


control, faulty = difference(), difference(modules_to_save=["model.norm"])
print(f"A and B alone: expected a difference under 0.01, actual {control:.1g}")
print(f"with a trained norm: expected a difference under 0.01, actual {faulty:.1g}")
sys.exit(2 if control > 0.01 else int(faulty > 0.01))
