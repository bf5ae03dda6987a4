"""Llama adapters in GGUF: making them, auditing them, and the deltas that a conversion must give."""

from collections.abc import Iterator, Mapping

import numpy as np

from shardcheck.authoring.adapters import exact
from shardcheck.authoring.adapters.peft_making import Adapter
from shardcheck.authoring.adapters.peft_rules import LORA_DTYPES, file_codes
from shardcheck.authoring.draft import Draft
from shardcheck.authoring.oracle import Record
from shardcheck.authoring.tensors import expand
from shardcheck.contract.errors import InputError, Refusal
from shardcheck.contract.text import suggestion
from shardcheck.corpus.peft_sites import Base
from shardcheck.tensors import gguffile
from shardcheck.tensors.boxes import Shape
from shardcheck.tensors.dtypes import NUMPY, Array

FILE = "adapter.gguf"
_METADATA = {"general.architecture": "llama", "general.type": "adapter", "adapter.type": "lora"}
_ALPHA = "adapter.lora.alpha"
_GGUF_NAMES = {
    "model.embed_tokens": "token_embd",
    "lm_head": "output",
    "model.layers": "blk",
    "self_attn.o_proj": "attn_output",
    **{f"self_attn.{letter}_proj": f"attn_{letter}" for letter in "qkv"},
    **{f"mlp.{word}_proj": f"ffn_{word}" for word in ("gate", "up", "down")},
}


def hf_base(sizes: Record) -> Base:
    hidden, inner, vocabulary = sizes["hidden_size"], sizes["intermediate_size"], sizes["vocab_size"]
    wide, narrow = (sizes[key] * sizes["head_dim"] for key in ("num_attention_heads", "num_key_value_heads"))
    layer = f"model.layers.{{0..{sizes['num_hidden_layers'] - 1}}}"
    table: dict[str, Shape] = {
        "{model.embed_tokens,lm_head}": (vocabulary, hidden),
        layer + ".self_attn.q_proj": (wide, hidden),
        layer + ".self_attn.{k,v}_proj": (narrow, hidden),
        layer + ".self_attn.o_proj": (hidden, wide),
        layer + ".mlp.{gate,up}_proj": (inner, hidden),
        layer + ".mlp.down_proj": (hidden, inner),
        layer + ".{input,post_attention}_layernorm": (hidden,),
        "model.norm": (hidden,),
    }
    shapes = {name: shape for pattern, shape in table.items() for name in expand(pattern)}
    kinds = {name: "linear" if len(shape) == 2 else "other" for name, shape in shapes.items()}
    weights = {f"{name}.weight": shape for name, shape in shapes.items()}
    return Base(weights, kinds | {"model.embed_tokens": "embedding"})


def gguf_name(name: str) -> str:
    for old, new in _GGUF_NAMES.items():
        name = name.replace(old, new)
    return name


def gguf_weights(sizes: Record) -> dict[str, Shape]:
    """The matrices of the base's own GGUF, by module."""
    shapes = {
        gguf_name(name.removesuffix(".weight")): s for name, s in hf_base(sizes).shapes.items() if len(s) == 2
    }
    return {name: s for name, s in shapes.items() if name != "output" or not sizes.get("tie_word_embeddings")}


def draft_gguf(body: Record) -> Draft:
    weights, alpha = gguf_weights(body["base"]), float(body.get("alpha", 0))
    stored, answer = {}, {}
    for name, rank in ((name, rank) for pattern, rank in body["ranks"].items() for name in expand(pattern)):
        if name not in weights:
            raise InputError(f"ranks: the base has no module {name!r}{suggestion(name, weights)}")
        for part, shape in _pair_shapes(name, weights[name], rank).items():
            array = exact.quarters(name + part, shape).astype(NUMPY[body.get("dtype", "float32")])
            stored[f"{name}.weight.lora_{part}"] = answer[f"{name}.{part.upper()}"] = array
        answer[f"{name}.scale"] = exact.narrowed(
            np.array(alpha / rank or 1.0), "float32", f"{name}: the scale"
        )
    exact.narrowed(np.array(alpha), "float32", "alpha")
    if body.get("b_first"):
        stored = dict(reversed(stored.items()))
    data = gguffile.encode(_METADATA | ({_ALPHA: alpha} if "alpha" in body else {}), stored)
    return Draft({"file": FILE, "base": {"architecture": "llama", **body["base"]}}, {FILE: data}, answer)


def audit_gguf(draft: Draft) -> set[str]:
    if codes := file_codes(draft, FILE):
        return codes
    try:
        metadata, stored = gguffile.decode(draft.files[FILE])
    except Refusal:
        return {"corrupt_file"}
    alpha = metadata.get(_ALPHA, np.float32(1))
    if not _METADATA.items() <= metadata.items() or type(alpha) is not np.float32 or not np.isfinite(alpha):
        codes.add("invalid_document")
    return codes | set(_tensor_codes(stored, gguf_weights(draft.request["base"])))


def converted_deltas(adapter: Adapter, sizes: Record) -> dict[str, Array]:
    """By the name of the base's GGUF tensor that each is added to, and of that tensor's shape."""
    deltas = {}
    for site in adapter.sites:
        delta = adapter.delta(site)
        if site.name.endswith(("q_proj", "k_proj")):
            size = sizes["head_dim"]
            head, row = np.divmod(np.arange(len(delta)), size)
            delta = delta[head * size + row % 2 * (size // 2) + row // 2]
        delta = delta.T if site.kind == "embedding" else delta
        deltas[f"{gguf_name(site.name)}.weight"] = exact.narrowed(delta, "float32", f"{site.name}: the delta")
    return deltas


def _pair_shapes(name: str, weight: Shape, rank: int) -> dict[str, Shape]:
    rows, columns = weight
    if name == "token_embd":
        return {"a": (rows, rank), "b": (columns, rank)}
    return {"a": (rank, columns), "b": (rows, rank)}


def _tensor_codes(stored: Mapping[str, Array], weights: Mapping[str, Shape]) -> Iterator[str]:
    wanted: dict[str, Shape] = {}
    for name, weight in weights.items():
        a, b = (stored.get(f"{name}.weight.lora_{part}") for part in "ab")
        if a is not None and b is not None:
            shapes = _pair_shapes(name, weight, max(b.shape[-1], 1))
            wanted |= {f"{name}.weight.lora_{part}": shape for part, shape in shapes.items()}
    if not stored or stored.keys() != wanted.keys():
        yield "missing_tensor"
    for key, array in stored.items():
        if array.shape != wanted.get(key, array.shape):
            yield "shape_mismatch"
        if array.dtype.name not in LORA_DTYPES:
            yield "dtype_mismatch"
