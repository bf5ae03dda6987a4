"""Megatron's rank folders, its torch_dist and its fsdp_dtensor."""

import re
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from shardcheck.checkpoints.reading import Reading, commonest_prefix, spelled
from shardcheck.checkpoints.tensors.checkpoint import Checkpoint
from shardcheck.contract.errors import Refusal
from shardcheck.models.model import Model
from shardcheck.systems.megatron.checks import stated
from shardcheck.systems.megatron.conventions import norm_functions, with_rotary_order
from shardcheck.systems.megatron.hybrid import FINAL_NORM
from shardcheck.systems.megatron.reader import RANK_FOLDER
from shardcheck.systems.megatron.records import GLU_INTERLEAVING, records_of
from shardcheck.systems.megatron.run import Run
from shardcheck.systems.megatron.saved import (
    as_keys_show,
    as_ranks_show,
    run_of,
    whole_as_named,
    whole_as_saved,
)
from shardcheck.systems.megatron.settings import checked
from shardcheck.systems.megatron.tensors import EMBEDDING, GPT_FINAL_NORM, Tensors
from shardcheck.tensors.boxes import Shape

LAYER = re.compile(r"decoder\.layers\.(\d+\.)?(self_attention\.linear_|mixer\.)")
_IN_RANK = re.compile(rf"({RANK_FOLDER})/model([0-9]*)\.(.*)", re.DOTALL)
# No key of torch_dist has these.
_AS_IN_MEMORY = re.compile(r"\.linear_fc1\.weight(\d+|\d*_w)$|\.local_experts\.")


def has_ranks(checkpoint: Checkpoint) -> bool:
    return any(map(_IN_RANK.match, checkpoint.tensors))


def is_dist(checkpoint: Checkpoint) -> bool:
    return any(map(LAYER.search, checkpoint.tensors))


def read_dist(checkpoint: Checkpoint, model: Model) -> Reading:
    own = stated(model.roles(), "prefix")
    prefix = commonest_prefix(checkpoint.tensors, {own + GPT_FINAL_NORM, own + FINAL_NORM})
    shapes = {
        name.removeprefix(prefix): tensor.info.shape
        for name, tensor in checkpoint.tensors.items()
        if name.startswith(prefix)
    }
    records = records_of(checkpoint)
    args, run = next(iter(records), {}), as_keys_show(held := _held(model, shapes), shapes)
    padded_vocab, held = run.padded_vocab, with_rotary_order(held, records)
    if args.get("ckpt_format") in ("fsdp_dtensor", "torch_dcp") or any(map(_AS_IN_MEMORY.search, shapes)):
        form, views = "megatron-fsdp", whole_as_named(held, shapes)
        is_fused = any(".linear_fc1.weight" in name and name[-2:] not in ("_w", "_v") for name in views)
        if is_fused and args.get("tensor_model_parallel_size") not in (None, 1):
            raise Refusal("under TP, linear_fc1 can be read only if it was saved as weight_w and weight_v")
    else:
        # The sizes are only for the form's name: the keys do not depend on them.
        with suppress(Refusal):
            embedding = checkpoint.tensors.get(prefix + own + EMBEDDING)
            shown = {"tensor_model_parallel_size": embedding and len(embedding.groups)}
            te = run.te and args.get("transformer_impl") != "local"
            run = replace(run_of(held, {**shown, **args}), te=te)
        form, views = _form("megatron-dist", run, has_experts=False), whole_as_saved(held, shapes)
    reading = Reading(form, model, {prefix + key: view for key, view in views.items()}, prefix)
    return _with_arguments(reading, records, padded_vocab)


def read_ranks(checkpoint: Checkpoint, model: Model) -> Reading:
    found = [match for name in checkpoint.tensors if (match := _IN_RANK.match(name))]
    shapes = {match[0]: checkpoint.tensors[match[0]].info.shape for match in found}
    folders, records = {match[1] for match in found}, records_of(checkpoint)
    args = next(iter(records), {})
    if "tensor_model_parallel_size" not in args:
        chunks = len({match[3] for match in found})
        args = _sizes_shown(folders, shapes) | {"virtual_pipeline_model_parallel_size": chunks} | args
    held = with_rotary_order(_held(model, [match[4] for match in found]), records)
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
    form = _form("megatron", run, model.roles().expert_count > 0)
    return _with_arguments(Reading(form, model, views, needs_all=True), records, run.padded_vocab)


def _held(model: Model, names: Collection[str]) -> Model:
    return model if any(name.startswith("mtp.") for name in names) else model.without({"mtp"})


def _with_arguments(reading: Reading, records: Sequence[Mapping[str, Any]], padded_vocab: int) -> Reading:
    model = reading.model
    for name in GLU_INTERLEAVING if model.roles().expert_count else ():
        if any(args.get(name) for args in records):
            raise Refusal(f"{name} is set, so blocks of gate and up rows take turns, which cannot be undone")
    clashes, unchecked = checked(model, records, padded_vocab)
    return replace(reading, clashes=clashes, unchecked=unchecked, functions=norm_functions(model, records))


def _form(name: str, run: Run, has_experts: bool) -> str:
    lengths = [sum(run.chunks[stage :: run.pp]) for stage in range(run.pp)]
    ends = {"first_stage": lengths[0], "last_stage": lengths[-1]} if len({*lengths}) > 1 else {}
    spec = "local" if not run.te else "te-sequential" if has_experts and not run.grouped_experts else None
    # As text, since 1 is not the default of these.
    given = {key: str(size) for key, size in (ends | ({"etp": run.etp} if run.etp != run.tp else {})).items()}
    return spelled(name, tp=run.tp, pp=run.pp, vpp=run.vpp, ep=run.ep, **given, spec=spec)


def _sizes_shown(folders: Collection[str], shapes: Mapping[str, Shape]) -> dict[str, int]:
    """For ranks that saved no args. Only a last stage has the final norm, which tells stages from experts."""
    places = [map(int, folder.split("_")[2:]) for folder in folders]
    tp, *rest = (max(axis) + 1 for axis in zip(*places, strict=False))
    is_staged = sum(name.endswith(GPT_FINAL_NORM) for name in shapes) < len(folders)
    kinds = ("tensor", *["pipeline"] * is_staged, "expert")
    return {f"{kind}_model_parallel_size": size for kind, size in zip(kinds, (tp, *rest), strict=False)}
