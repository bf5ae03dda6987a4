"""vLLM: each rank's `named_parameters()` just after loading, before any kernel repacks them."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from typing import NamedTuple

from shardcheck.contract.errors import Refusal
from shardcheck.forms.description import FormKind, Holding, Settings
from shardcheck.models.model import Model
from shardcheck.models.roles import Roles
from shardcheck.systems.vllm.layers import Part, Traits, layer_parameters
from shardcheck.systems.vllm.quantised import BOOKKEEPING, as_stored
from shardcheck.systems.vllm.tower import tower_parameters
from shardcheck.tensors import views
from shardcheck.tensors.views import View

_VOCABULARY_MULTIPLE = 64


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
    """Only its source shows how a class of vLLM's departs from Llama's, so an architecture must state it."""
    if (stated := model.roles().systems.get("vllm")) is None:
        raise Refusal(f"vLLM's class for {model.config.get('model_type')} is not described")
    return Traits(**stated)


def _hold(model: Model, settings: Settings) -> Holding:
    roles = model.roles()
    traits, tp, pp, ep = traits_of(model), settings["tp"], settings["pp"], settings["ep"]
    traits = replace(traits, expert_multiple=settings["pad_experts"])
    if settings["quant"]:
        _check_quantised(roles, traits)
    if settings["quant"] == "mxfp4":
        traits = replace(traits, expert_block=32)
    _check_dense(roles, traits, tp, pp)
    _check_mixers(roles, tp)
    _check_experts(roles, traits, tp, pp, ep)
    stages, ranks = _stages(len(roles.layers), pp), []
    for place in places(settings):
        part = Part(place.tp, tp)
        held = dict(tower_parameters(roles, traits, part))
        held |= _ends(roles, traits, part, place.pp == 0, place.pp == pp - 1)
        for number in stages[place.pp]:
            experts = Part(place.dp * tp + place.tp, ep)
            held |= layer_parameters(roles.layers[number], traits, roles, part, experts)
        ranks.append(held)
    return Holding([as_stored(model, held) for held in ranks], unjudged=BOOKKEEPING)


def _check_quantised(roles: Roles, traits: Traits) -> None:
    has = {
        "delta net": roles.has("delta_out"),
        "Mamba mixer": roles.has("mamba_out_proj"),
        "model with a vision tower": roles.carried,
        "expert that is padded for a kernel": traits.expert_multiple > 1,
    }
    if what := next(filter(has.get, has), None):
        raise Refusal(f"how vLLM holds a quantised {what} is not described")


def _check_mixers(roles: Roles, tp: int) -> None:
    if roles.has("delta_out") and (heads := roles.size("linear_num_key_heads")) % tp:
        raise Refusal(f"a delta net's {heads} key heads do not divide among {tp} ranks")
    if roles.has("mamba_out_proj") and (groups := roles.size("n_groups")) > 1 and groups % tp:
        raise Refusal(f"a Mamba mixer's {groups} groups do not divide among {tp} ranks")


def _check_dense(roles: Roles, traits: Traits, tp: int, pp: int) -> None:
    if pp > len(roles.layers):
        raise Refusal(f"{len(roles.layers)} layers would leave one of {pp} stages empty")
    if roles.tied and not traits.can_tie:
        raise Refusal("vLLM's class for this model never ties the head to the embedding")
    if others := roles.ends.keys() - {"embedding", "norm", "norm.bias", "head"}:
        raise Refusal(f"vLLM has no parameter for {views.first_name(roles.ends[min(others)])}")
    if roles.heads % tp:
        raise Refusal(f"{roles.heads} attention heads do not divide among {tp} ranks")
    if roles.has("k") and roles.kv_heads % tp:
        if tp % roles.kv_heads:
            raise Refusal(f"{roles.kv_heads} KV heads neither divide among {tp} ranks nor repeat over them")
        if not traits.repeats_kv_heads:
            raise Refusal(f"vLLM's class for this model does not repeat {roles.kv_heads} KV heads {tp} ways")
    if (padded := _padded(roles.ends["embedding"]).shape[0]) % tp:
        raise Refusal(f"the vocabulary is padded to {padded}, which does not divide among {tp} ranks")


def _check_experts(roles: Roles, traits: Traits, tp: int, pp: int, ep: int) -> None:
    experts = next((layer.experts for layer in roles.layers if layer.experts), None)
    if experts is None:
        if ep > 1:
            raise Refusal(f"ep is {ep}, and the model has no experts")
        if traits.expert_multiple > 1:
            raise Refusal("pad_experts is set, and the model has no experts")
        return
    if traits.expert_multiple > 1 and traits.interleaves_experts:
        raise Refusal("vLLM's class for this model cannot load experts that a kernel pads")
    if ep > 1 and ep % tp:
        raise Refusal(f"vLLM deals experts over all of TP x DP, so ep is 1 or a multiple of {tp}, not {ep}")
    if len(experts) < (ranks := max(ep, tp) if traits.needs_an_expert_for_each_tp_rank else ep):
        raise Refusal(f"{len(experts)} experts are too few for {ranks} ranks")
    for stage, numbers in enumerate(_stages(len(roles.layers), pp)):
        if traits.needs_experts_on_every_stage and not any(roles.layers[n].experts for n in numbers):
            raise Refusal(f"vLLM's class for this model needs experts on each stage, and {stage} has none")
    size, world = experts[0]["expert_up"].shape[0], max(ep, tp) * pp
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


def _ends(roles: Roles, traits: Traits, tp: Part, first: bool, last: bool) -> Iterator[tuple[str, View]]:
    last = last or traits.ends_on_every_stage
    if first or traits.ends_on_every_stage or traits.embedding_on_every_stage or (last and roles.tied):
        yield f"{traits.prefix}model.{traits.embedding}.weight", tp.of(_padded(roles.ends["embedding"]))
    for leaf, role in (("weight", "norm"), ("bias", "norm.bias")):
        if last and role in roles.ends:
            yield f"{traits.prefix}model.{traits.final_norm}.{leaf}", roles.ends[role]
    if (last or traits.head_on_every_stage) and not roles.tied:
        yield f"{traits.prefix}lm_head.weight", tp.of(_padded(roles.ends["head"]))


VLLM = FormKind(
    "vllm",
    "Each rank's parameters in vLLM, just after loading",
    {"tp": 1, "pp": 1, "ep": 1, "pad_experts": 1},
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
    asked_of_target=("pad_experts",),
)
