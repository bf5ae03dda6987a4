"""vLLM's `sharded_state` folder: a safetensors file for each rank, with the rank's state dict."""

import re
from pathlib import Path

import numpy as np

from shardcheck.contract.errors import BadOutput
from shardcheck.fixtures.saving import Found, Saved, read_arrays
from shardcheck.forms.conversion import Side, by_rank
from shardcheck.systems.vllm.layout import places, traits_of
from shardcheck.tensors import tensorfile
from shardcheck.tensors.dtypes import Array

# Each attention has these buffers, which are 1 unless the KV cache is quantised. The loader wants them.
_CACHE_SCALES = ("_k_scale", "_v_scale", "_q_scale", "_prob_scale")


def write(saved: Saved) -> dict[str, bytes]:
    folders = {stem[: stem.index("model-")] for stem in _stems(saved.side)} | {""}
    files = {folder + name: data for folder in sorted(folders) for name, data in saved.side_files.items()}
    for rank, (stem, held) in enumerate(zip(_stems(saved.side), saved.ranks, strict=True)):
        if rank not in saved.lost_ranks:
            keys = _keys(saved.side, rank)
            tensors = {keys[name]: array for name, array in held.items()}
            scales = dict.fromkeys(_cache_scales(saved.side, rank), np.ones((), np.float32))
            files[f"{stem}0.safetensors"] = tensorfile.encode(tensors | scales)
    return files


def read(path: Path, side: Side) -> Found:
    ranks = [_read_rank(path, stem, side, rank) for rank, stem in enumerate(_stems(side))]
    return Found(by_rank(ranks), range(len(ranks)))


def _read_rank(path: Path, stem: str, side: Side, rank: int) -> dict[str, Array]:
    files = sorted(path.glob(f"{stem}*.safetensors"))
    if not files:
        raise BadOutput(f"vLLM would find nothing for rank {rank}: it needs {stem}0.safetensors")
    parts = [item for file in files for item in read_arrays(file).items()]
    stored, keys = dict(parts), _keys(side, rank)
    if len(stored) < len(parts):
        raise BadOutput(f"{stem}*.safetensors: two of these files have the same key, which vLLM refuses")
    if name := next((name for name, key in keys.items() if name != key and name in stored), None):
        raise BadOutput(f"{files[0].name}: vLLM's sharded state has {name} under the key {keys[name]}")
    for key in _cache_scales(side, rank):
        if key not in stored or not np.array_equal(stored.pop(key), 1):
            raise BadOutput(f"{files[0].name}: vLLM's sharded state needs {key}, a scalar 1")
    names = {key: name for name, key in keys.items()}
    return {names.get(key, key): array for key, array in stored.items()}


def _stems(side: Side) -> list[str]:
    """vLLM's names have no DP rank, so each replica needs a folder of its own."""
    everywhere = places(side.form.settings)
    last = everywhere[-1]
    return [
        f"dp-{place.dp}/" * bool(last.dp)
        + (f"model-pp-{place.pp}-tp-{place.tp}-part-" if last.pp else f"model-rank-{place.tp}-part-")
        for place in everywhere
    ]


def _keys(side: Side, rank: int) -> dict[str, str]:
    """A parameter that two modules share is stored once, under whichever name sorts first."""
    held, traits, inner = side.holding.ranks[rank], traits_of(side.model), ".experts._shared_experts._layer."
    aliases = {
        ".shared_experts.": inner,
        ".shared_expert.": inner,
        ".shared_expert_gate.": f"{inner}expert_gate.",
    }
    if traits.experts_hold_router:
        aliases[".gate."] = ".experts.gate."
    else:
        aliases[".gate.e_score_"] = ".experts.routed_experts.e_score_"
    if _is_latent(side, rank):
        modules = ("q_a_layernorm", "q_b_proj", "q_proj", "o_proj")
        aliases |= {f".{module}.": f".mla_attn.{module}." for module in modules}
    if side.model.ties and traits.has_head and f"{traits.prefix}model.norm.weight" in held:
        aliases["model.embed_tokens."] = "lm_head."
    shared = re.compile("|".join(map(re.escape, aliases)))
    return {name: shared.sub(lambda found: aliases[found[0]], name) for name in held}


def _cache_scales(side: Side, rank: int) -> list[str]:
    inner = "mla_attn.mla_attn" if _is_latent(side, rank) else "attn"
    # A vision tower has no cache.
    start = f"{traits_of(side.model).prefix}model."
    names = (name for name in side.holding.ranks[rank] if name.startswith(start))
    modules = dict.fromkeys(name.partition("o_proj.")[0] for name in names if ".o_proj." in name)
    return [f"{module}{inner}.{scale}" for module in modules for scale in _CACHE_SCALES]


def _is_latent(side: Side, rank: int) -> bool:
    return any(".kv_a_layernorm." in name for name in side.holding.ranks[rank])
