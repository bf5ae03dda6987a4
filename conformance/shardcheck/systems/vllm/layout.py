"""vLLM: each rank's `named_parameters()` just after loading, before any kernel repacks them."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from typing import NamedTuple

from shardcheck.contract.errors import Refusal
from shardcheck.forms.description import FormKind, Holding, Settings
from shardcheck.models.decoder import Attention, Decoder, Layer, Moe
from shardcheck.models.model import Model
from shardcheck.systems.vllm.layers import Part, Traits, attention, experts, router, shared_or_dense
from shardcheck.systems.vllm.quantised import BOOKKEEPING, as_stored
from shardcheck.tensors import views
from shardcheck.tensors.views import View

_VOCABULARY_MULTIPLE = 64
# Where a model class departs from vLLM's Llama, by `model_type`.
_TRAITS = {
    "mixtral": Traits(moe="block_sparse_moe", ends_on_every_stage=True),
    "qwen3_moe": Traits(
        ends_on_every_stage=True, needs_an_expert_for_each_tp_rank=True, experts_hold_router=True
    ),
    "deepseek_v3": Traits(can_tie=False, copies_shared_experts=True, experts_hold_router=True),
    "glm4_moe": Traits(can_tie=False, router_dtype="float32", needs_experts_on_every_stage=True),
    "gpt_oss": Traits(
        embedding="embedding",
        attention="attn",
        router="router",
        ends_on_every_stage=True,
        can_tie=False,
        repeats_kv_heads=False,
        experts_divide_by_world=True,
        interleaves_experts=True,
    ),
}


class Place(NamedTuple):
    """A rank's coordinates."""

    dp: int
    pp: int
    tp: int


def places(settings: Settings) -> list[Place]:
    """In the order of the ranks. Experts are dealt over TP x DP, so an `ep` above `tp` means replicas."""
    replicas = max(1, settings["ep"] // settings["tp"])
    return [Place(*place) for place in product(*map(range, (replicas, settings["pp"], settings["tp"])))]


def traits_of(model: Model) -> Traits:
    return _TRAITS.get(model.config["model_type"], Traits())


def _hold(model: Model, settings: Settings) -> Holding:
    if (decoder := model.decoder) is None:
        raise Refusal(f"vLLM's class for {model.config.get('model_type')} is not described")
    traits, tp, pp, ep = traits_of(model), settings["tp"], settings["pp"], settings["ep"]
    if settings["quant"] == "mxfp4":
        traits = replace(traits, expert_block=32)
    _check_dense(decoder, traits, tp, pp)
    _check_experts(decoder, traits, tp, pp, ep)
    stages, ranks = _stages(len(decoder.layers), pp), []
    for place in places(settings):
        part = Part(place.tp, tp)
        held = dict(_ends(decoder, traits, part, place.pp == 0, place.pp == pp - 1))
        for number in stages[place.pp]:
            layer = _layer(decoder.layers[number], traits, part, Part(place.dp * tp + place.tp, ep))
            held |= {f"model.layers.{number}.{name}": view for name, view in layer}
        ranks.append(held)
    placed = {name for held in ranks for view in held.values() for name in views.names_in(view)}
    if stray := [n for n, tensor in model.tensors.items() if n not in placed and tensor.optional != "mtp"]:
        raise Refusal(f"vLLM has no parameter for {stray[0]}")
    return Holding([as_stored(model, held) for held in ranks], unjudged=BOOKKEEPING)


def _check_dense(decoder: Decoder, traits: Traits, tp: int, pp: int) -> None:
    if pp > len(decoder.layers):
        raise Refusal(f"{len(decoder.layers)} layers would leave one of {pp} stages empty")
    if decoder.tied and not traits.can_tie:
        raise Refusal("vLLM's class for this model never ties the head to the embedding")
    heads = decoder.layers[0].attention
    if heads.heads % tp:
        raise Refusal(f"{heads.heads} attention heads do not divide among {tp} ranks")
    if isinstance(heads, Attention) and heads.kv_heads % tp:
        if tp % heads.kv_heads:
            raise Refusal(f"{heads.kv_heads} KV heads neither divide among {tp} ranks nor repeat over them")
        if not traits.repeats_kv_heads:
            raise Refusal(f"vLLM's class for this model does not repeat {heads.kv_heads} KV heads {tp} ways")
    if (padded := _padded(decoder.embedding).shape[0]) % tp:
        raise Refusal(f"the vocabulary is padded to {padded}, which does not divide among {tp} ranks")


def _check_experts(decoder: Decoder, traits: Traits, tp: int, pp: int, ep: int) -> None:
    moe = next((layer.mlp for layer in decoder.layers if isinstance(layer.mlp, Moe)), None)
    if moe is None:
        if ep > 1:
            raise Refusal(f"ep is {ep}, and the model has no experts")
        return
    if ep > 1 and ep % tp:
        raise Refusal(f"vLLM deals experts over all of TP x DP, so ep is 1 or a multiple of {tp}, not {ep}")
    if len(moe.experts) < (ranks := max(ep, tp) if traits.needs_an_expert_for_each_tp_rank else ep):
        raise Refusal(f"{len(moe.experts)} experts are too few for {ranks} ranks")
    for stage, numbers in enumerate(_stages(len(decoder.layers), pp)):
        if traits.needs_experts_on_every_stage and not isinstance(decoder.layers[numbers[-1]].mlp, Moe):
            raise Refusal(f"vLLM's class for this model needs experts on each stage, and {stage} has none")
    size, world = moe.experts[0].gate.weight.shape[0], max(ep, tp) * pp
    if traits.experts_divide_by_world and size % world:
        raise Refusal(
            f"vLLM's class for this model needs the experts' {size} rows to divide by {world} ranks"
        )


def _stages(layers: int, count: int) -> list[range]:
    """Spare layers go to the stages before the last, working backwards."""
    each, spare = divmod(layers, count)
    stages, stop = [], 0
    for stage in range(count):
        stages.append(range(stop, stop := stop + each + (count - 1 - spare <= stage < count - 1)))
    return stages


def _padded(table: View) -> View:
    return views.pad(table, 0, table.shape[0] + -table.shape[0] % _VOCABULARY_MULTIPLE)


def _ends(decoder: Decoder, traits: Traits, tp: Part, first: bool, last: bool) -> Iterator[tuple[str, View]]:
    last = last or traits.ends_on_every_stage
    if first or traits.ends_on_every_stage or (last and decoder.tied):
        yield f"model.{traits.embedding}.weight", tp.of(_padded(decoder.embedding))
    if last:
        yield "model.norm.weight", decoder.norm
    if last and not decoder.tied:
        yield "lm_head.weight", tp.of(_padded(decoder.head))


def _layer(layer: Layer, traits: Traits, tp: Part, ep: Part) -> Iterator[tuple[str, View]]:
    yield from attention(traits.attention, layer.attention, tp)
    if isinstance(moe := layer.mlp, Moe):
        yield from router(f"{traits.moe}.{traits.router}", moe, traits)
        if moe.shared:
            # With TP, DP and EP together, each rank takes its own tokens through a whole copy.
            copied = traits.copies_shared_experts and ep.size > tp.size
            yield from shared_or_dense(f"{traits.moe}.shared_experts", moe.shared, Part() if copied else tp)
        yield from experts(f"{traits.moe}.experts.routed_experts", moe, traits, tp, ep)
    else:
        yield from shared_or_dense("mlp", moe, tp)
    yield "input_layernorm.weight", layer.attention_norm
    yield "post_attention_layernorm.weight", layer.mlp_norm


VLLM = FormKind(
    "vllm",
    "Each rank's parameters in vLLM, just after loading",
    {"tp": 1, "pp": 1, "ep": 1},
    _hold,
    (
        {"tp": 2},
        {"tp": 2, "ep": 2},
        {"pp": 2},
        {"tp": 4},
        {"tp": 4, "ep": 4},
        {"tp": 2, "pp": 3},
        {},
        {"ep": 3},
        {"tp": 2, "pp": 2, "ep": 2},
        {"tp": 4, "pp": 2},
        {"tp": 2, "ep": 4},
        {"pp": 5},
    ),
    "shardcheck.systems.vllm.fixture",
    extras=("quant",),
)
