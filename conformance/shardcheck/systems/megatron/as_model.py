"""Megatron's rank folders, and its torch_dist."""

import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from shardcheck.checkpoints.files.archives import Archive
from shardcheck.checkpoints.files.values import plain
from shardcheck.checkpoints.reading import Reading, commonest_prefix, spelled
from shardcheck.checkpoints.storage.files import SourceFile
from shardcheck.checkpoints.tensors.checkpoint import Checkpoint
from shardcheck.contract.errors import Refusal
from shardcheck.models.model import Model
from shardcheck.systems.megatron.reader import RANK_FOLDER, args_of
from shardcheck.systems.megatron.run import Run
from shardcheck.systems.megatron.saved import as_keys_show, as_ranks_show, run_of, whole_as_saved
from shardcheck.systems.megatron.tensors import EMBEDDING, Tensors
from shardcheck.tensors.boxes import Shape

LAYER = re.compile(r"decoder\.layers\.(\d+\.)?self_attention\.linear_")
_IN_RANK = re.compile(rf"({RANK_FOLDER})/model([0-9]*)\.(.*)", re.DOTALL)
# Arguments that no shape shows, with their keys in a config.
_STATED = {
    "num_layers": "num_hidden_layers",
    "num_attention_heads": "num_attention_heads",
    "rotary_base": "rope_theta",
    "rotary_percent": "partial_rotary_factor",
    "norm_epsilon": "rms_norm_eps",
    "moe_router_topk": "num_experts_per_tok",
    "moe_router_topk_scaling_factor": "routed_scaling_factor",
}
# With one of these, the same numbers make another model.
_ZERO_CENTRED, _NEIGHBOURS = ("apply_layernorm_1p", "layernorm_zero_centered_gamma"), ("rotary_interleaved",)


def has_ranks(checkpoint: Checkpoint) -> bool:
    return any(map(_IN_RANK.match, checkpoint.tensors))


def is_dist(checkpoint: Checkpoint) -> bool:
    return any(map(LAYER.search, checkpoint.tensors))


def read_dist(checkpoint: Checkpoint, model: Model) -> Reading:
    prefix = commonest_prefix(checkpoint.tensors, {"decoder.final_layernorm.weight"})
    shapes = {
        name.removeprefix(prefix): tensor.info.shape
        for name, tensor in checkpoint.tensors.items()
        if name.startswith(prefix)
    }
    views = {prefix + key: view for key, view in whole_as_saved(model, shapes).items()}
    args, run = _common_args(checkpoint), as_keys_show(model, shapes)
    # The sizes are only for the form's name: the keys do not depend on them.
    with suppress(Refusal):
        embedding = checkpoint.tensors.get(prefix + EMBEDDING)
        shown = {"tensor_model_parallel_size": embedding and len(embedding.groups)}
        run = replace(run_of(model, {**shown, **args}), te=run.te and args.get("transformer_impl") != "local")
    return Reading(
        _form("megatron-dist", run, has_experts=False), model, views, prefix, stated=_stated(args, model)
    )


def read_ranks(checkpoint: Checkpoint, model: Model) -> Reading:
    found = [match for name in checkpoint.tensors if (match := _IN_RANK.match(name))]
    shapes = {match[0]: checkpoint.tensors[match[0]].info.shape for match in found}
    folders, args = {match[1] for match in found}, args_of(checkpoint.extras)
    if "tensor_model_parallel_size" not in args:
        chunks = len({match[3] for match in found})
        args = _sizes_shown(folders, shapes) | {"virtual_pipeline_model_parallel_size": chunks} | args
    held = model if any(match[4].startswith("mtp.") for match in found) else model.without({"mtp"})
    run = as_ranks_show(run_of(held, args), shapes)
    if (writers := run.folders()) is None:
        raise Refusal(f"mp_rank_* folders cannot hold expert TP {run.etp} at TP {run.tp}")
    # Some converters write a folder for every rank.
    ranks = {run.folder(rank): rank for rank in reversed(range(run.world))} | writers
    tensors, inner = Tensors(held, run), "model." * (run.vpp == 1)
    views = {
        f"{folder}/{inner}{name}": view
        for folder in sorted(folders & ranks.keys())
        for name, view in tensors.of_rank(ranks[folder]).items()
    }
    return Reading(
        _form("megatron", run, model.roles().expert_count > 0),
        model,
        views,
        stated=_stated(args, model),
        needs_all=True,
    )


def _form(name: str, run: Run, has_experts: bool) -> str:
    lengths = [sum(run.chunks[stage :: run.pp]) for stage in range(run.pp)]
    ends = {"first_stage": lengths[0], "last_stage": lengths[-1]} if len({*lengths}) > 1 else {}
    spec = "local" if not run.te else "te-sequential" if has_experts and not run.grouped_experts else None
    # As text, since 1 is not the default of these.
    stated = {
        key: str(size) for key, size in (ends | ({"etp": run.etp} if run.etp != run.tp else {})).items()
    }
    return spelled(name, tp=run.tp, pp=run.pp, vpp=run.vpp, ep=run.ep, **stated, spec=spec)


def _sizes_shown(folders: Collection[str], shapes: Mapping[str, Shape]) -> dict[str, int]:
    """For ranks that saved no args. Only a last stage has the final norm, which tells stages from experts."""
    places = [map(int, folder.split("_")[2:]) for folder in folders]
    tp, *rest = (max(axis) + 1 for axis in zip(*places, strict=False))
    is_staged = sum(name.endswith(".decoder.final_layernorm.weight") for name in shapes) < len(folders)
    kinds = ("tensor", *["pipeline"] * is_staged, "expert")
    return {f"{kind}_model_parallel_size": size for kind, size in zip(kinds, (tp, *rest), strict=False)}


def _common_args(checkpoint: Checkpoint) -> Mapping[str, Any]:
    source = checkpoint.source
    if not source.is_folder or (path := source.root / "common.pt").kind() != "file":
        return {}
    common = Archive(SourceFile(path).whole).load()
    args = plain(common.get("args")) if isinstance(common, dict) else None
    return args if isinstance(args, dict) else {}


def _stated(args: Mapping[str, Any], model: Model) -> dict[str, Any]:
    conventions = model.roles().conventions
    wanted = {_ZERO_CENTRED: conventions.norm_offset == 1, _NEIGHBOURS: conventions.rotary == "neighbours"}
    for names, is_wanted in wanted.items():
        given = sorted((name for name in names if name in args), key=lambda name: not args[name])
        if given and bool(args[given[0]]) != is_wanted:
            state = "not set" if is_wanted else "set"
            raise Refusal(f"args.{given[0]} is {state}, so its weights do not mean what transformers' do")
    stated = {key: args[name] for name, key in _STATED.items() if args.get(name) is not None}
    if args.get("use_rope_scaling"):
        stated |= {"rope_type": "llama3", "factor": args.get("rope_scaling_factor", 8.0)}
    return stated
