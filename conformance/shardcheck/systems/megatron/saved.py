"""From what a checkpoint says, in its `args` and its tensors, to the run that saved it."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from shardcheck.contract import limits
from shardcheck.contract.errors import Refusal
from shardcheck.models.model import Model
from shardcheck.systems.megatron.checks import is_only_hybrid, roles_of, stated
from shardcheck.systems.megatron.hybrid import FINAL_NORM, halved, pattern_in, pattern_of
from shardcheck.systems.megatron.run import Run
from shardcheck.systems.megatron.stages import chunk_lengths, layout_chunks
from shardcheck.systems.megatron.tensors import EMBEDDING, Tensors
from shardcheck.tensors import views
from shardcheck.tensors.boxes import Shape
from shardcheck.tensors.views import View


def run_of(model: Model, args: Mapping[str, Any]) -> Run:
    """`args` are Megatron's, as a dict. What they leave out has Megatron's default. Raises `Refusal`."""

    def size(key: str) -> int | None:
        value = args.get(key)
        if value is not None and (type(value) is not int or not 1 <= value <= limits.MAX_WORLD_SIZE):
            raise Refusal(f"args.{key}: {value!r:.40} is not a size", "invalid_document")
        return value

    roles = roles_of(model)
    tp, pp, ep = (size(f"{kind}_model_parallel_size") or 1 for kind in ("tensor", "pipeline", "expert"))
    pattern = pattern_in(args) or (pattern_of(roles) if is_only_hybrid(roles) else "")
    if "|" in pattern:
        chunks, mtp_chunk = tuple(map(len, pattern.split("|"))), -1
        if len(chunks) % pp:
            raise Refusal(f"the pattern's {len(chunks)} chunks do not divide among {pp} stages")
    elif layout := args.get("pipeline_model_parallel_layout"):
        spelled = layout_chunks(str(layout))
        if len(spelled) % pp:
            raise Refusal(f"the layout's {len(spelled)} chunks do not divide among {pp} stages")
        chunks = tuple(chunk.count("t") for chunk in spelled)
        mtp_chunk = next((number for number, chunk in enumerate(spelled) if "m" in chunk), -1)
    else:
        first, last = (
            size(f"decoder_{end}_pipeline_num_layers") or size(f"num_layers_in_{end}_pipeline_stage")
            for end in ("first", "last")
        )
        embedding, loss = (
            bool(args.get(f"account_for_{x}_in_pipeline_split")) for x in ("embedding", "loss")
        )
        vpp = size("virtual_pipeline_model_parallel_size") or 1
        count = len((halved(roles) if pattern else roles).layers)
        chunks, mtp_chunk = chunk_lengths(count, pp, vpp, first, last, embedding, loss), -1
    multiple = (size("make_vocab_size_divisible_by") or 128) * tp
    te = args.get("transformer_impl") != "local"
    return Run(
        chunks,
        size("padded_vocab_size") or -(-roles.ends["embedding"].shape[0] // multiple) * multiple,
        tp=tp,
        pp=pp,
        ep=ep,
        etp=size("expert_tensor_parallel_size") or tp,
        te=te,
        grouped_experts=te and bool(args.get("moe_grouped_gemm")),
        stacked_layers=args.get("moe_layer_freq", 1) == 1 and not args.get("hetereogenous_dist_checkpoint"),
        mtp_chunk=mtp_chunk,
        is_hybrid=bool(pattern),
    )


def as_ranks_show(run: Run, shapes: Mapping[str, Shape]) -> Run:
    """Corrected by the tensors of a first and a last stage, or more. Their names may have prefixes."""

    def rows(ending: str) -> int:
        return next((shape[0] for name, shape in shapes.items() if name.endswith(ending) and shape), 0)

    names = "\n".join(shapes)
    # Whole, it has more rows than its norm: those of the rotary part.
    down, norm = rows("linear_kv_down_proj.weight"), rows("linear_kv_up_proj.layer_norm_weight")
    return replace(
        run,
        padded_vocab=rows(EMBEDDING) * run.tp or run.padded_vocab,
        cuts_down_projections=0 < down <= norm,
        # A layer that norms only its outputs has the same names under both specs.
        te=".layer_norm_weight" in names or (run.te and ".input_layernorm." not in names),
        grouped_experts=".local_experts." not in names,
        mtp_module="mtp_model_layer" if ".mtp_model_layer." in names else "transformer_layer",
    )


def as_keys_show(model: Model, shapes: Mapping[str, Shape]) -> Run:
    """A run on one rank that would save torch_dist with these keys. Bare megatron-core saves no `args`."""
    roles = roles_of(model)
    shapes = {key.removeprefix(stated(roles, "prefix")): shape for key, shape in shapes.items()}
    is_hybrid = FINAL_NORM in shapes or is_only_hybrid(roles)
    routers = (key.removesuffix("router.weight") for key in shapes if key.endswith(".mlp.router.weight"))
    is_local = any(key.endswith(".kv_layernorm.weight") for key in shapes) or any(
        f"{mlp}linear_fc1.layer_norm_weight" in shapes for mlp in routers
    )
    return Run(
        (len((halved(roles) if is_hybrid else roles).layers),),
        (shapes.get(EMBEDDING) or roles.ends["embedding"].shape)[0],
        te=not is_local,
        stacked_layers=not any(re.match(r"decoder\.layers\.\d", key) for key in shapes),
        is_hybrid=is_hybrid,
    )


def whole_as_saved(model: Model, shapes: Mapping[str, Shape]) -> dict[str, View]:
    """What each key of a torch_dist folder should be, given the shapes of those that it has."""
    return Tensors(model, as_keys_show(model, shapes)).whole()


def whole_as_named(model: Model, shapes: Mapping[str, Shape]) -> dict[str, View]:
    """Likewise for fsdp_dtensor, which has the names of a run on one rank, with gate and up apart."""
    held = Tensors(model, as_ranks_show(as_keys_show(model, shapes), shapes)).of_rank(0)
    for name in [name for name in held if f"{name}_w" in shapes]:
        fused = held.pop(name)
        held |= {f"{name}_{half}": views.share(fused, 0, number, 2) for number, half in enumerate("wv")}
    return held
