"""The llama architecture: its modules' names and sizes in Hugging Face and in GGUF."""

import re
from typing import NamedTuple

from shardcheck.contract.errors import Refusal
from shardcheck.models.adapter_requests import LlamaBase

EMBEDDING = "token_embd"


class LlamaModule(NamedTuple):
    hf_name: str
    gguf_name: str
    out_in: tuple[int, int]
    # The number of heads whose rows GGUF interleaves; 0 if it keeps their order.
    rotary_heads: int = 0


def find_module(base: LlamaBase, name: str) -> LlamaModule:
    """By either of its names."""
    layer = re.match(r"(?:blk|model\.layers)\.(\d{1,9})\.", name)
    in_a_layer = layer and int(layer[1]) < base.num_hidden_layers
    for module in layer_modules(base, int(layer[1])) if layer and in_a_layer else outer_modules(base):
        if name in (module.hf_name, module.gguf_name):
            return module
    tied = base.tie_word_embeddings and name in ("lm_head", "output")
    hint = ": its head is tied, and GGUF stores no tensor for it" if tied else ""
    raise Refusal(f"the base has no module {name!r}{hint}", "missing_tensor")


def outer_modules(base: LlamaBase) -> list[LlamaModule]:
    embedding = LlamaModule("model.embed_tokens", EMBEDDING, (base.hidden_size, base.vocab_size))
    head = LlamaModule("lm_head", "output", (base.vocab_size, base.hidden_size))
    return [embedding] if base.tie_word_embeddings else [embedding, head]


def layer_modules(base: LlamaBase, layer: int) -> list[LlamaModule]:
    hidden, inner = base.hidden_size, base.intermediate_size
    heads, kv_heads = base.num_attention_heads, base.num_key_value_heads
    query, key = heads * base.head_dim, kv_heads * base.head_dim
    hf, gguf = f"model.layers.{layer}.", f"blk.{layer}."
    return [
        LlamaModule(hf + "self_attn.q_proj", gguf + "attn_q", (query, hidden), heads),
        LlamaModule(hf + "self_attn.k_proj", gguf + "attn_k", (key, hidden), kv_heads),
        LlamaModule(hf + "self_attn.v_proj", gguf + "attn_v", (key, hidden)),
        LlamaModule(hf + "self_attn.o_proj", gguf + "attn_output", (hidden, query)),
        LlamaModule(hf + "mlp.gate_proj", gguf + "ffn_gate", (inner, hidden)),
        LlamaModule(hf + "mlp.up_proj", gguf + "ffn_up", (inner, hidden)),
        LlamaModule(hf + "mlp.down_proj", gguf + "ffn_down", (hidden, inner)),
    ]
