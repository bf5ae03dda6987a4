"""llama.cpp aborts on a LoRA adapter for the token embedding when the model's head is tied to it.

A tied head is the tensor `token_embd.weight` again, so the embedding's A and B, which are laid out for a
lookup, are also multiplied into the head. The same adapter works on the same model with its own head.

Seen in build 9222. Needs a C++ compiler, and the folder that llama.cpp was installed into in
LLAMA_CPP_PREFIX. Exits 1 while the fault is there, and 2 if it cannot tell.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import gguf
import numpy as np

VOCAB, HIDDEN, RANK = 48, 32, 4
PROGRAM = """
#include <llama.h>
int main(int, char ** paths) {
    llama_backend_init();
    llama_model * model = llama_model_load_from_file(paths[1], llama_model_default_params());
    llama_adapter_lora * adapter = llama_adapter_lora_init(model, paths[2]);
    if (!adapter) return 1;
    llama_context * context = llama_init_from_model(model, llama_context_default_params());
    float strength = 1;
    llama_set_adapters_lora(context, &adapter, 1, &strength);
    llama_token token = 1;
    return llama_decode(context, llama_batch_get_one(&token, 1));
}
"""


def finish(writer, shapes):
    for name, shape in shapes.items():
        writer.add_tensor(name, np.full(shape, 0.125, np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def write_model(path, tied):
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_tokenizer_model("none")
    writer.add_vocab_size(VOCAB)
    writer.add_context_length(64)
    writer.add_embedding_length(HIDDEN)
    writer.add_feed_forward_length(HIDDEN)
    writer.add_block_count(1)
    writer.add_head_count(1)
    writer.add_layer_norm_rms_eps(1e-5)
    squares = ["attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down"]
    shapes = {f"blk.0.{name}": (HIDDEN, HIDDEN) for name in squares}
    shapes |= dict.fromkeys(["blk.0.attn_norm", "blk.0.ffn_norm", "output_norm"], HIDDEN)
    shapes |= dict.fromkeys(["token_embd"] if tied else ["token_embd", "output"], (VOCAB, HIDDEN))
    finish(writer, {f"{name}.weight": shape for name, shape in shapes.items()})


def write_adapter(path):
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_type("adapter")
    writer.add_string("adapter.type", "lora")
    finish(writer, {"token_embd.weight.lora_a": (VOCAB, RANK), "token_embd.weight.lora_b": (HIDDEN, RANK)})


def build(folder):
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    prefix = os.environ.get("LLAMA_CPP_PREFIX") or cache / "shardcheck/llama-cpp/llama.cpp"
    (folder / "main.cpp").write_text(PROGRAM)
    flags = [f"-I{prefix}/include", f"-L{prefix}/lib", f"-Wl,-rpath,{prefix}/lib", "-lllama"]
    if subprocess.run(["c++", folder / "main.cpp", "-o", folder / "main", *flags]).returncode:
        print(f"cannot build against {prefix}; set LLAMA_CPP_PREFIX")
        sys.exit(2)


def status(folder, tied):
    write_model(folder / "model.gguf", tied)
    command = [folder / "main", folder / "model.gguf", folder / "adapter.gguf"]
    environment = os.environ | {"GGML_NO_BACKTRACE": "1"}
    done = subprocess.run(command, capture_output=True, text=True, env=environment)
    cause = done.stderr.strip().rpartition("\n")[2].rpartition("/")[2] if done.returncode else ""
    print(f"{'tied' if tied else 'own'} head: expected exit status 0, actual {done.returncode} {cause}")
    return done.returncode


with tempfile.TemporaryDirectory() as scratch:
    build(Path(scratch))
    write_adapter(Path(scratch, "adapter.gguf"))
    if status(Path(scratch), tied=False):
        sys.exit(2)
    sys.exit(1 if status(Path(scratch), tied=True) else 0)
