"""Hypothesis strategies for valid recipes that are laid out as a profile's cases are.

docs/reference/profiles.md has the layouts. Each draw shrinks towards one small float32 tensor on one rank.
"""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from hypothesis import strategies as st

from shardcheck.layouts.zero import FLAT_RULES

Document = dict[str, Any]

_WORLD_SIZES = st.sampled_from([1, 2, 3, 4, 5, 8, 12])
_MESHES = st.sampled_from(
    [(1, 1), (1, 2), (2, 1), (2, 2), (1, 3), (3, 1), (2, 3), (3, 2), (2, 4), (3, 4), (2, 6)]
)
_SMALL = st.integers(1, 3)
_EMBED = "embed.weight"


def recipes(profile: str) -> st.SearchStrategy[Document]:
    layouts: dict[str, Callable[[], st.SearchStrategy[Document]]] = {
        "fsdp2": lambda: _fsdp(_WORLD_SIZES.map(lambda size: {"fsdp": size})),
        "hsdp": lambda: _fsdp(_MESHES.map(lambda sizes: {"ddp": sizes[0], "fsdp": sizes[1]})),
        "zero2": lambda: _zero(2),
        "zero3": lambda: _zero(3),
        "megatron-tp": lambda: _tensor_parallel("source", _megatron_parts),
        "hf-to-tp": lambda: _tensor_parallel("target", _engine_parts),
    }
    if profile not in layouts:
        raise ValueError(f"there is no profile {profile!r}; the profiles are {', '.join(layouts)}")
    envelope = {"purpose": st.just("Generated."), "profile": st.just(profile)}
    head = st.fixed_dictionaries({**envelope, "dtype": st.sampled_from(["float32", "bfloat16"])})
    return st.builds(lambda first, rest: first | rest, head, layouts[profile]())


# Data parallel: any model will do, and every tensor is wanted whole under its own name.


def _shapes(least_dims: int) -> st.SearchStrategy[list[int]]:
    rows = st.builds(lambda first, rest: [first, *rest], st.integers(1, 14), st.lists(_SMALL, max_size=2))
    return rows if least_dims else rows | st.just([])


def _parameters(draw: st.DrawFn, least_dims: int) -> Document:
    layers = draw(st.lists(st.integers(0, 11), min_size=1, max_size=3, unique=True))
    return {f"layers.{layer}.weight": draw(_shapes(least_dims)) for layer in layers}


def _embedding(draw: st.DrawFn) -> Document:
    if not draw(st.booleans()):
        return {}
    head = {"lm_head.weight": {"tied_to": _EMBED, "shared_storage": True}} if draw(st.booleans()) else {}
    return {_EMBED: [draw(st.integers(1, 9)), draw(_SMALL)], **head}


def _buffers(draw: st.DrawFn) -> Document:
    if not draw(st.booleans()):
        return {}
    dtype = draw(st.sampled_from(["float32", "bfloat16", "int64", "bool"]))
    shape = draw(st.lists(_SMALL, max_size=2))
    return {"norm.buffer": {"shape": shape, "dtype": dtype, "role": "persistent_buffer"}}


@st.composite
def _fsdp(draw: st.DrawFn, meshes: st.SearchStrategy[dict[str, int]]) -> Document:
    source = {"mesh": draw(meshes), "shard": [{"match": "*.weight", "dims": {"fsdp": 0}}]}
    # FSDP2 takes no scalar parameter.
    return {"tensors": _parameters(draw, 1) | _embedding(draw) | _buffers(draw), "source": source}


@st.composite
def _zero(draw: st.DrawFn, stage: int) -> Document:
    mesh = {"dp": draw(_WORLD_SIZES)}
    tensors = _parameters(draw, 0)
    in_first_group = len(tensors) - draw(st.integers(0, len(tensors) - 1))
    groups = [list(tensors)[:in_first_group], list(tensors)[in_first_group:]]
    embedding, buffers = _embedding(draw), _buffers(draw)
    is_frozen = draw(st.booleans())
    frozen = [_EMBED] if embedding and is_frozen else []
    groups[0] += [_EMBED] if embedding and not frozen else []
    split = {"over": "dp", **FLAT_RULES[stage]}
    flat = [{"match": group, **split} for group in groups if group]
    on_rank_0 = [name for name in embedding if name != _EMBED]
    if stage == 2:
        on_rank_0 += [*frozen, *buffers]
    elif frozen:
        flat.append({"name": "frozen", "match": frozen, **split})
    shard = [{"match": name, "on": {"dp": 0}} for name in on_rank_0]
    return {"tensors": tensors | embedding | buffers, "source": {"mesh": mesh, "flat": flat, "shard": shard}}


# Tensor parallel: parts of a transformer, under the names that each side gives them.

_HF, _MEGATRON = "model.layers.0", "decoder.layers.0"
_QKV = ", ".join(f"{_HF}.self_attn.{part}_proj.weight" for part in "qkv")
_GATE_UP = f"{_HF}.mlp.gate_proj.weight, {_HF}.mlp.up_proj.weight"
_DOWN, _EMBEDDING, _NORM = f"{_HF}.mlp.down_proj.weight", "model.embed_tokens.weight", "model.norm.weight"


class _Part(NamedTuple):
    tensors: Document
    statement: str | None
    # Its shard rule, unless it is replicated.
    rule: Document | None


class _Sizes(NamedTuple):
    ranks: int
    hidden: int
    ffn: int
    heads: int
    kv_heads: int
    head_size: int
    vocabulary: int

    @property
    def attributes(self) -> str:
        return f"num_heads={self.heads}, num_key_value_groups={self.kv_heads}, axis=0"


def _cut(name: str, dim: int, **options: int) -> Document:
    return {"match": name, "dims": {"tp": dim}, **options}


def _megatron_parts(sizes: _Sizes) -> Iterator[_Part]:
    def part(name: str, shape: list[int], becomes: str, dim: int | None, **options: int) -> _Part:
        return _Part(
            {name: shape}, f"{name} -> {becomes}", None if dim is None else _cut(name, dim, **options)
        )

    yield part(f"{_MEGATRON}.mlp.linear_fc2.weight", [sizes.hidden, sizes.ffn], _DOWN, 1)
    fc1 = f"{_MEGATRON}.mlp.linear_fc1.weight"
    yield part(fc1, [2 * sizes.ffn, sizes.hidden], f"{_GATE_UP}, fused_ffn, axis=0", 0)
    rows = (sizes.heads + 2 * sizes.kv_heads) * sizes.head_size
    if rows % sizes.ranks == 0:
        qkv = f"{_MEGATRON}.self_attention.linear_qkv.weight"
        yield part(qkv, [rows, sizes.hidden], f"{_QKV}, fused_qkv, {sizes.attributes}", 0)
    embedding = [sizes.vocabulary, sizes.hidden]
    yield part("embedding.word_embeddings.weight", embedding, _EMBEDDING, 0, pad_to=4 * sizes.ranks)
    yield part("decoder.final_layernorm.weight", [sizes.hidden], _NORM, None)


def _engine_parts(sizes: _Sizes) -> Iterator[_Part]:
    yield _Part({_DOWN: [sizes.hidden, sizes.ffn]}, None, _cut(_DOWN, 1))
    fused = f"{_HF}.mlp.gate_up_proj.weight"
    tensors = {name: [sizes.ffn, sizes.hidden] for name in _GATE_UP.split(", ")}
    yield _Part(tensors, f"{_GATE_UP} -> {fused}, fused_ffn, axis=0", _cut(fused, 0))
    fused = f"{_HF}.self_attn.qkv_proj.weight"
    heads = zip(_QKV.split(", "), (sizes.heads, sizes.kv_heads, sizes.kv_heads), strict=True)
    tensors = {name: [count * sizes.head_size, sizes.hidden] for name, count in heads}
    yield _Part(tensors, f"{_QKV} -> {fused}, fused_qkv_tp, {sizes.attributes}", _cut(fused, 0))
    # An engine takes only a vocabulary that the ranks divide once it is padded.
    blocks = next(count for count in range(1, sizes.ranks + 1) if 64 * count % sizes.ranks == 0)
    embedding = [64 * (blocks - 1) + sizes.vocabulary, sizes.hidden]
    yield _Part({_EMBEDDING: embedding}, None, _cut(_EMBEDDING, 0, pad_to=64))
    yield _Part({_NORM: [sizes.hidden]}, None, None)


@st.composite
def _tensor_parallel(draw: st.DrawFn, side: str, parts_of: Callable[[_Sizes], Iterator[_Part]]) -> Document:
    ranks = draw(_WORLD_SIZES)
    fewer = [count for count in range(ranks - 1, 0, -1) if ranks % count == 0]
    kv_heads = draw(st.sampled_from([ranks, 2 * ranks, *fewer]))
    heads = max(ranks, kv_heads) * draw(_SMALL)
    hidden, ffn, head_size = draw(_SMALL), ranks * draw(_SMALL), draw(_SMALL)
    offered = list(parts_of(_Sizes(ranks, hidden, ffn, heads, kv_heads, head_size, draw(st.integers(1, 64)))))
    chosen = draw(st.sets(st.integers(0, len(offered) - 1), min_size=1, max_size=3))
    return _recipe_of([offered[index] for index in sorted(chosen)], side, ranks)


def _recipe_of(parts: list[_Part], side: str, ranks: int) -> Document:
    return {
        "tensors": {name: shape for part in parts for name, shape in part.tensors.items()},
        "statements": [part.statement for part in parts if part.statement],
        side: {"mesh": {"tp": ranks}, "shard": [part.rule for part in parts if part.rule]},
    }
